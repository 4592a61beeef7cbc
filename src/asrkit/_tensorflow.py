"""Starting TensorFlow without its start-up noise."""

import gc
import importlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from asrkit.errors import DeviceError

# Native code writes these while TensorFlow loads, whatever TF_CPP_MIN_LOG_LEVEL says.
_NOISE = re.compile(
    rb"^(WARNING: All log messages|[IW]\d{4} |E\d{4} .*(Unable to register cu|failed call to cuInit)).*\n"
    rb"((=== Source Location Trace.*|\S+:\d+|)\n)*",
    re.MULTILINE,
)
_GPU_DRIVER_FILES = [Path("/dev/nvidiactl"), Path("/dev/dxg")]  # On Linux, and under WSL.

_quiet = False


def import_quietly(verbose: bool = False) -> None:
    """Import TensorFlow, and Keras on it. Their chatter is hidden unless `verbose` or `$ASRKIT_VERBOSE`."""
    global _quiet
    _reuse_host_memory()
    if "keras" not in sys.modules or "tensorflow" not in sys.modules:
        _quiet = not verbose and os.environ.get("ASRKIT_VERBOSE", "") in ("", "0")
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if _quiet:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", _log_level())
            os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        with hidden_noise(), collector_paused():
            tensorflow = importlib.import_module("tensorflow")
            importlib.import_module("keras")
            tensorflow.config.list_physical_devices()  # The first look for GPUs is noisy too. It claims none.
        if _quiet:
            tensorflow.get_logger().setLevel(logging.ERROR)
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise DeviceError(
            f"Keras is already running on {backend}, and asrkit needs it on TensorFlow. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )


def _log_level() -> str:
    """With a GPU, errors are shown: cuDNN gives the reason for a failure only in the log.

    Without one, only fatal errors are: oneDNN and XLA log routine notices as errors, and real ones raise.
    """
    return "2" if any(file.exists() for file in _GPU_DRIVER_FILES) else "3"


def _reuse_host_memory() -> None:
    """Have TensorFlow keep freed tensors' memory, as it does on a GPU, or with oneDNN.

    Otherwise each large tensor is mapped and zeroed anew, which takes a seventh of an update's time.
    """
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(psutil.virtual_memory().total >> 20))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing make a million lasting objects, which Python would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def hidden_noise() -> Iterator[None]:
    """After a quiet `import_quietly`: hold standard error back, then pass on all but TensorFlow's notices."""
    if not _quiet or sys.stderr is None:
        yield
        return
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.write(_NOISE.sub(b"", held.read()))
