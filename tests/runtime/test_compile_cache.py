import os
import subprocess
import sys

import pytest

from asrkit.errors import ConfigError
from asrkit.runtime._compile_cache import use_compile_cache

PROGRAM = """
import sys
from asrkit.runtime._compile_cache import repeat_function_names, use_compile_cache
use_compile_cache()
import tensorflow as tf
for number in range(int(sys.argv[1])):
    tf.constant(number)
repeat_function_names()
print(float(tf.function(lambda x: 3 * x, jit_compile=True)(tf.constant(2.0))))
"""


def test_a_process_with_another_history_finds_the_compiled_code(tmp_path):
    cache = tmp_path / "with a space"
    environment = os.environ | {"ASRKIT_COMPILE_CACHE": str(cache), "TF_XLA_FLAGS": ""}

    def entries_after(tensors):
        command = [sys.executable, "-c", PROGRAM, str(tensors)]
        assert subprocess.check_output(command, env=environment, text=True) == "6.0\n"
        return {file: file.stat().st_mtime_ns for file in cache.rglob("*.pb")}

    first = entries_after(0)
    assert len(first) == 1
    assert entries_after(3000) == first


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ASRKIT_COMPILE_CACHE", str(tmp_path / "file"))
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    with pytest.raises(ConfigError, match="ASRKIT_COMPILE_CACHE: cannot write in"):
        use_compile_cache()
