"""Keeping XLA's compiled code from one process to the next, in `$ASRKIT_COMPILE_CACHE`."""

import hashlib
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from asrkit._console import log
from asrkit.errors import ConfigError

_VARIABLE, _FLAG = "ASRKIT_COMPILE_CACHE", "--tf_xla_persistent_cache_directory="
_NAMES_PER_ROUND, _STRIDE = 2**17, 64
_HARDWARE_LINES = ("flags", "Features", "Model")


def use_compile_cache() -> None:
    """Point TensorFlow at the cache, if one is asked for. It reads the flag once, when it is imported."""
    root, flags = os.environ.get(_VARIABLE), os.environ.get("TF_XLA_FLAGS", "")
    if not root or _FLAG in flags:
        return
    folder = Path(root).expanduser().absolute() / _machine_key()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(
            f"${_VARIABLE}: cannot write in {folder}: {error.strerror}. Change or unset it."
        ) from error
    if "tensorflow" in sys.modules:
        log.warning("$%s has no effect, because TensorFlow was imported before training began.", _VARIABLE)
        return
    quoted = str(folder).replace("\\", "\\\\").replace('"', '\\"')
    os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}"{quoted}"'.strip()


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


def _machine_key() -> str:
    """TensorFlow's keys leave out what the code was compiled by and for; machines may share the folder."""
    facts = {platform.machine(), platform.processor(), os.environ.get("XLA_FLAGS", "")}
    for name in ("tensorflow", "tensorflow-cpu"):
        facts |= {found.version for found in metadata.distributions(name=name)}
    for file in (*Path("/proc").glob("cpuinfo"), *Path("/proc/driver/nvidia/gpus").glob("*/information")):
        facts |= {line for line in file.read_text().splitlines() if line.startswith(_HARDWARE_LINES)}
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]
