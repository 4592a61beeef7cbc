"""Keeping XLA's compiled code from one process to the next.

TensorFlow writes each program under a temporary name and then renames it, so runs can share the folder.
It ends a run, though, when it cannot write a program or read one, and it never removes any.
"""

import contextlib
import hashlib
import os
import platform
import shutil
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from asrkit._cache import default_cache_dir
from asrkit._console import log
from asrkit.errors import ConfigError

MAX_BYTES = 2 * 2**30
IMPORTED_AT = time.time_ns()  # With a cache, this comes before TensorFlow and any code that is traced.

_VARIABLE, _FLAG = "ASRKIT_COMPILE_CACHE", "--tf_xla_persistent_cache_directory="
_READ_ONLY_FLAG = "--tf_xla_persistent_cache_read_only=true"
_LEAST_FREE_BYTES = 2**30
_SETTLING_SECONDS = 600
_NAMES_PER_ROUND, _STRIDE = 2**17, 64
_COMPILERS = (
    "tensorflow",
    "tensorflow-cpu",
    "nvidia-cudnn-cu12",
    "nvidia-cublas-cu12",
    "nvidia-cuda-nvcc-cu12",
)
_PROC = Path("/proc")

_folder: Path | None = None


def use_compile_cache() -> None:
    """Point TensorFlow at the cache. It reads the flag once, when it is imported.

    `$ASRKIT_COMPILE_CACHE` names a folder to use in place of the user's own, or is "off" or empty.
    """
    global _folder
    chosen, flags = os.environ.get(_VARIABLE), os.environ.get("TF_XLA_FLAGS", "")
    if chosen in ("", "off") or _FLAG in flags:
        return
    if chosen is None and ("tensorflow" in sys.modules or len(_gpu_models()) > 1):
        return  # TensorFlow's keys do not tell one model of GPU from another.
    root = Path(chosen or default_cache_dir() / "compiled").expanduser().absolute()
    folder = root / machine_key()
    try:
        if chosen is None:
            _make_private(root)
            _trim(root)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        _remove_broken(folder)
    except OSError as error:
        if chosen:
            raise ConfigError(
                f"${_VARIABLE}: cannot write in {folder}: {error.strerror}. Change or unset it."
            ) from error
        log.warning(
            f"Compiled code is not kept: {root}: {error.strerror}. Set ${_VARIABLE} to a folder, or to off."
        )
        return
    if "tensorflow" in sys.modules:
        log.warning("$%s has no effect, because TensorFlow was imported before training began.", _VARIABLE)
        return
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        log.warning("Newly compiled code is not kept: %s has less than 1 GiB free.", root)
        flags += f" {_READ_ONLY_FLAG}"
    else:
        _folder = folder
    quoted = str(folder).replace("\\", "\\\\").replace('"', '\\"')
    os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}"{quoted}"'.strip()


def compile_cache_folder() -> Path | None:
    """Where this process keeps compiled code, if it does."""
    return _folder


def _make_private(root: Path) -> None:
    """It holds machine code. Only the owner can set the mode, so another user's folder is refused."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    root.chmod(0o700)


def _files(folder: Path, pattern: str) -> dict[Path, os.stat_result]:
    found = {}
    for file in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):  # Another run has renamed or removed it.
            found[file] = file.stat()
    return found


def _trim(root: Path) -> None:
    """Keep the most recently used programs, of all kinds of machine, up to `MAX_BYTES`."""
    programs, total = _files(root, "*/*.pb"), 0
    for file, stat in sorted(programs.items(), key=lambda item: -max(item[1].st_atime, item[1].st_mtime)):
        total += stat.st_size
        if total > MAX_BYTES:
            file.unlink(missing_ok=True)


def _remove_broken(folder: Path) -> None:
    """Remove what a kill left half written, and programs that a crash of the machine cut short."""
    for file, stat in _files(folder, "*.pb*.tmp").items():
        if time.time() - stat.st_mtime > _SETTLING_SECONDS:
            file.unlink(missing_ok=True)
    mark = folder / "checked"
    last_check = mark.stat().st_mtime if mark.exists() else 0
    for file, stat in _files(folder, "*.pb").items():
        # A file may reach the disk some time after it was written, so recent ones are read again.
        if stat.st_mtime >= last_check - _SETTLING_SECONDS and not _is_whole(file):
            file.unlink(missing_ok=True)
    mark.touch()


def _is_whole(file: Path) -> bool:
    try:
        return Empty.FromString(file.read_bytes()).ByteSize() > 0
    except (DecodeError, FileNotFoundError):
        return False


def repeat_function_names() -> None:
    """Give the functions traced next the names that they had in earlier processes.

    The cache's keys include those names. They end in a counter that every eager tensor advances, and a
    resumed run makes other tensors than a new one, so the counter is run up to a round number.
    """
    if _FLAG not in os.environ.get("TF_XLA_FLAGS", ""):
        return
    import tensorflow as tf

    with tf.device("CPU"):
        row, single = tf.zeros([_STRIDE]), tf.zeros([1])
        counter = int(tf.function(lambda: None, autograph=False).get_concrete_function().name.split(b"_")[-1])
        strides, rest = divmod(-counter % _NAMES_PER_ROUND, _STRIDE)
        for source in [row] * strides + [single] * rest:
            tf.unstack(source)


def machine_key() -> str:
    """TensorFlow's keys leave out what the code was compiled by and for; machines may share the folder."""
    facts = {platform.machine(), platform.processor(), os.environ.get("XLA_FLAGS", ""), *_gpu_models()}
    facts |= _lines("cpuinfo", "flags", "Features") | _lines("driver/nvidia/version", "NVRM")
    facts |= {f"{name} {found.version}" for name in _COMPILERS for found in metadata.distributions(name=name)}
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]


def _gpu_models() -> set[str]:
    return _lines("driver/nvidia/gpus/*/information", "Model")


def _lines(pattern: str, *starts: str) -> set[str]:
    texts = [file.read_text() for file in _PROC.glob(pattern)]
    return {line for text in texts for line in text.splitlines() if line.startswith(starts)}
