"""Starting TensorFlow without its start-up noise."""

import gc
import importlib
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from asrkit.errors import DeviceError

# Native code writes these straight to the descriptor, whatever TF_CPP_MIN_LOG_LEVEL says.
_NOISE = (
    rb"WARNING: All log messages before absl::InitializeLog"
    rb"|[IW]\d{4} [\d:.]+ +\d+ \S+:\d+\]"
    rb"|[\d-]{10} [\d:.]+: [IW] "
    rb"|To enable the following instructions"
    rb"|Skipping registering GPU devices"
    rb"|(E\d{4} |[\d-]{10} [\d:.]+: E ).*(Unable to register cu\w+ factory|failed call to cuInit)"
)
_CONTINUATION = rb"=== Source Location Trace|\S+\.(cc|h):\d+$|$"
# The filter is a process of its own, so that TensorFlow's last words get out even if it aborts this one.
_FILTER = f"""
import os, re, sys
noise = False
for line in sys.stdin.buffer:
    noise = re.match({_NOISE!r}, line) or (noise and re.match({_CONTINUATION!r}, line))
    if not noise:
        os.write(2, line)
"""

_quiet = False


def import_quietly(verbose: bool = False) -> None:
    """Import TensorFlow, and Keras on it. Their chatter is hidden unless `verbose` or `$ASRKIT_VERBOSE`."""
    global _quiet
    _reuse_host_memory()
    if "keras" not in sys.modules or "tensorflow" not in sys.modules:
        _quiet = not verbose and os.environ.get("ASRKIT_VERBOSE", "") in ("", "0")
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if _quiet:
            # oneDNN and XLA log routine notices as errors. Real ones also raise, and fatal ones print.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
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
    """After a quiet `import_quietly`, drop TensorFlow's notices from standard error. All else passes."""
    if not _quiet or sys.stderr is None:
        yield
        return
    sys.stderr.flush()
    command = [sys.executable, "-I", "-S", "-c", _FILTER]
    # In its own session, so that Ctrl-C does not reach it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as sieve:
        assert sieve.stdin
        original = os.dup(2)
        try:
            os.dup2(sieve.stdin.fileno(), 2)
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
