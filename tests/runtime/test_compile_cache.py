import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from asrkit.errors import ConfigError
from asrkit.runtime import _compile_cache, use_compile_cache

PROGRAM = """
import sys
from asrkit.runtime import repeat_function_names, use_compile_cache
use_compile_cache()
import tensorflow as tf
for number in range(int(sys.argv[1])):
    tf.constant(number)
repeat_function_names()
print([float(tf.function(lambda x: n * x, jit_compile=True)(tf.constant(2.0))) for n in (3, 4)])
"""
WHOLE = b"\x1a\x62" + bytes(98)  # A protocol buffer of 100 bytes.


def test_a_process_with_another_history_finds_the_code_and_replaces_what_is_cut_short(tmp_path):
    cache = tmp_path / "with a space"
    environment = os.environ | {"ASRKIT_CACHE": str(cache), "TF_XLA_FLAGS": ""}

    def entries_after(tensors):
        command = [sys.executable, "-c", PROGRAM, str(tensors)]
        assert subprocess.check_output(command, env=environment, text=True) == "[6.0, 8.0]\n"
        return {file: file.stat() for file in cache.glob("compiled/*/*.pb")}

    first = entries_after(0)
    kept, cut = first
    cut.write_bytes(cut.read_bytes()[:-100])
    second = entries_after(3000)
    assert second.keys() == first.keys()
    assert second[kept].st_mtime_ns == first[kept].st_mtime_ns
    assert second[cut].st_size > first[cut].st_size - 100


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Choose the cache as a new process would, and return the folder that TensorFlow is given, if any."""
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path))

    def start():
        monkeypatch.setenv("TF_XLA_FLAGS", "")
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "tensorflow")
            use_compile_cache()
        quoted = os.environ["TF_XLA_FLAGS"].partition("directory=")[2]
        return Path(quoted.strip('"')) if quoted else None

    return start


def write(file, content, age_seconds):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content)
    os.utime(file, (time.time() - age_seconds,) * 2)


def test_the_default_is_private_to_the_user(start, tmp_path):
    assert start().parent == tmp_path / "compiled"
    assert (tmp_path / "compiled").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("value", ["off", ""])
def test_it_can_be_turned_off(start, tmp_path, monkeypatch, value):
    monkeypatch.setenv("ASRKIT_COMPILE_CACHE", value)
    assert start() is None and not list(tmp_path.iterdir())


def test_the_least_recently_used_programs_go_but_not_from_a_chosen_folder(start, tmp_path, monkeypatch):
    folder = start()
    write(folder / "new.pb", WHOLE, 10)
    write(folder / "old_but_used.pb", WHOLE, 9000)
    os.utime(folder / "old_but_used.pb", (time.time(), time.time() - 9000))
    write(folder.with_name("another_machine") / "old.pb", WHOLE, 5000)
    monkeypatch.setattr(_compile_cache, "MAX_BYTES", 250)
    with monkeypatch.context() as patch:
        patch.setenv("ASRKIT_COMPILE_CACHE", str(tmp_path / "compiled"))
        assert start() == folder and len(list(tmp_path.rglob("*.pb"))) == 3
    start()
    assert {file.name for file in tmp_path.rglob("*.pb")} == {"new.pb", "old_but_used.pb"}


def test_broken_files_go_and_one_that_another_run_is_writing_stays(start):
    folder = start()
    for name, content in {
        "whole.pb": WHOLE,
        "cut.pb": WHOLE[:50],
        "empty.pb": b"",
        "zeroed.pb": bytes(9),
    }.items():
        write(folder / name, content, 1)
    write(folder / "a.pbhost-1.tmp", WHOLE[:50], 9000)
    write(folder / "b.pbhost-2.tmp", WHOLE[:50], 1)
    start()
    assert {file.name for file in folder.iterdir()} == {"checked", "whole.pb", "b.pbhost-2.tmp"}


def test_a_nearly_full_disk_is_only_read(start, tmp_path, monkeypatch, caplog):
    usage = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert start() and "read_only=true" in os.environ["TF_XLA_FLAGS"]
    assert "less than 1 GiB free" in caplog.text


def test_each_model_of_gpu_has_its_folder_and_a_mix_has_none(start, tmp_path, monkeypatch):
    monkeypatch.setattr(_compile_cache, "_PROC", tmp_path)

    def with_gpus(*models):
        for slot, model in enumerate(models):
            (tmp_path / f"driver/nvidia/gpus/{slot}").mkdir(parents=True, exist_ok=True)
            (tmp_path / f"driver/nvidia/gpus/{slot}/information").write_text(f"Model: {model}\nIRQ: {slot}\n")
        return start()

    assert with_gpus("L4") != with_gpus("H100") == with_gpus("H100", "H100")
    assert with_gpus("H100", "L4") is None


def test_a_cache_that_cannot_be_written_stops_a_run_only_if_it_was_chosen(
    start, tmp_path, monkeypatch, caplog
):
    (tmp_path / "compiled").touch()
    assert start() is None and "Compiled code is not kept" in caplog.text
    monkeypatch.setenv("ASRKIT_COMPILE_CACHE", str(tmp_path / "compiled"))
    with pytest.raises(ConfigError, match="ASRKIT_COMPILE_CACHE: cannot write in"):
        start()
