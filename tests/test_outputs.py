import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from asrkit import _outputs
from asrkit._ledger import LEDGER, RecordedOutput, file_digest
from asrkit._outputs import Output
from asrkit.errors import DataError


def contents(folder):
    files = _outputs.files_in(folder)
    return {str(f.relative_to(folder)): f.read_text() for f in files if ".asrkit-" not in str(f)}


def write(path, text, *, model="a", left_out=(), **options):
    output = RecordedOutput(path, {"model": model}, **options)
    output.left_out = left_out
    output.write_text(text)


def write_folder(path, files, *, model="a", **options):
    with RecordedOutput(path, {"model": model}, is_folder=True, **options).writing() as aside:
        for name, text in files.items():
            (aside / name).parent.mkdir(exist_ok=True)
            (aside / name).write_text(text)


def test_the_same_inputs_replace_a_file_and_only_the_ledger_stays_beside_it(tmp_path):
    write(tmp_path / "new/out.txt", "one", left_out=["x"])
    write(tmp_path / "new/out.txt", "two")
    assert (tmp_path / "new/out.txt").read_text() == "two"
    assert sorted(os.listdir(tmp_path / "new")) == [LEDGER, "out.txt"]


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (None, {"model": "b"}, "not made from the same model"),
        (None, {"left_out": ["x"]}, "before 'x' became unreadable"),
        (lambda path: path.write_text("mine"), {}, "has changed since"),
        (lambda path: path.with_name(LEDGER).unlink(), {}, "no record of writing"),
    ],
)
def test_anything_else_is_replaced_only_on_request(tmp_path, edit, options, message):
    write(path := tmp_path / "out.txt", "one")
    if edit:
        edit(path)
    before = path.read_text()
    with pytest.raises(DataError, match=f"{message}.*--overwrite"):
        write(path, "two", **options)
    assert path.read_text() == before
    write(path, "two", overwrite=True, **options)
    assert path.read_text() == "two"


def test_a_check_goes_by_the_inputs_that_are_known_and_changes_nothing(tmp_path):
    write(tmp_path / "out.txt", "one")
    RecordedOutput(tmp_path / "out.txt").check()
    RecordedOutput(tmp_path / "a/b/out.txt").check()
    assert sorted(os.listdir(tmp_path)) == [LEDGER, "out.txt"]
    with pytest.raises(DataError, match="same model"):
        RecordedOutput(tmp_path / "out.txt", {"model": "b"}).check()


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_output_of_unknown_inputs_may_only_be_written_again_as_it_is(tmp_path, is_listed):
    (path := tmp_path / "out.txt").write_text("one")
    if is_listed:
        entry = {"version": 1, "file": "out.txt", "sha256": file_digest(path)}
        (tmp_path / LEDGER).write_text(json.dumps(entry) + '\n{"version": 1, "fi')
    with pytest.raises(DataError, match="no record"):
        write(path, "two", recognise=lambda path: not is_listed)
    write(path, "one", recognise=lambda path: not is_listed)
    write(path, "two")
    assert path.read_text() == "two"


def test_what_appears_during_the_work_is_kept(tmp_path):
    with (
        pytest.raises(DataError, match="no record"),
        RecordedOutput(tmp_path / "out").writing() as aside,
    ):
        aside.write_text("new")
        (tmp_path / "out").write_text("mine")
    assert os.listdir(tmp_path) == ["out"]
    assert (tmp_path / "out").read_text() == "mine"


def test_even_overwrite_replaces_no_folder_by_a_file_and_no_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in (tmp_path, "is a folder"), (tmp_path / "pipe", "or a pipe"):
        with pytest.raises(DataError, match=message):
            write(path, "text", overwrite=True)


def test_a_folder_loses_its_stale_files_and_keeps_the_users(tmp_path):
    write_folder(out := tmp_path / "out", {"a": "1", "sub/stale": "1"})
    (out / "sub/notes").write_text("mine")
    with pytest.raises(DataError, match="sub/notes that asrkit did not write"):
        write_folder(out, {"sub/notes": "2"})
    write_folder(out, {"a": "2"}, model="b", overwrite=True)
    assert contents(tmp_path) == {"out/a": "2", "out/sub/notes": "mine"}
    assert sorted(os.listdir(out)) == [LEDGER, "a", "sub"]
    (out / "a").write_text("edited")
    with pytest.raises(DataError, match="a that has changed"):
        write_folder(out, {"a": "2"}, model="b")


def test_a_second_writer_is_refused_or_waits(tmp_path):
    events = []

    def wait():
        with RecordedOutput(tmp_path / "out").locked(wait=True):
            events.append("second")

    with RecordedOutput(tmp_path / "out").writing() as aside:
        aside.write_text("first")
        with pytest.raises(DataError, match="another asrkit is writing"):
            write(tmp_path / "out", "second")
        (waiter := threading.Thread(target=wait)).start()
        waiter.join(0.05)
        events.append("first")
    waiter.join()
    assert events == ["first", "second"]
    assert contents(tmp_path) == {"out": "first"}


@pytest.mark.parametrize("name", ["out", "other"])
def test_the_next_writer_removes_what_a_killed_one_left(tmp_path, name):
    program = f"""
import os
from asrkit._ledger import RecordedOutput
with RecordedOutput({str(tmp_path / "out")!r}, is_folder=True).writing() as aside:
    (aside / "half").write_text("half")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    assert os.listdir(tmp_path) == [".out.partial"]
    write_folder(tmp_path / name, {"a": "1"})
    assert os.listdir(tmp_path) == [name]


class Numbered(Output):
    manifest = "0"

    def objection(self, new):
        return "is longer" if new and len(contents(new)) < len(contents(self.path)) else None

    def own_files(self):
        return list(self.path.glob("[0-9]"))


def write_numbered(path, count, text, **options):
    with Numbered(path, is_folder=True, resume=text, **options).writing() as aside:
        for number in range(count):
            (aside / str(number)).write_text(text)


def test_interrupted_work_continues_only_under_the_same_name(tmp_path):
    def interrupt(resume):
        with (
            pytest.raises(KeyboardInterrupt),
            Numbered(tmp_path, is_folder=True, resume=resume).writing() as new,
        ):
            found = os.listdir(new)
            (new / "0").write_text("half")
            raise KeyboardInterrupt
        return found

    assert [interrupt(resume) for resume in "aaba"] == [[], ["0"], [], []]
    write_numbered(tmp_path, 2, "a")
    with pytest.raises(DataError, match="is longer"):
        write_numbered(tmp_path, 1, "b")
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


def test_a_stop_at_any_step_of_the_move_leaves_the_old_folder_or_the_new(tmp_path, monkeypatch):
    old, new = dict.fromkeys("012", "old"), dict.fromkeys("01", "new")

    def stopping(function, steps, last):
        def step(*arguments, **options):
            if next(steps) == last:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return step

    for last in range(7):
        write_numbered(out := tmp_path / str(last), 3, "old")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            steps = itertools.count()
            for owner, name in (Path, "rename"), (Path, "unlink"), (shutil, "move"):
                patch.setattr(owner, name, stopping(getattr(owner, name), steps, last))
            write_numbered(out, 2, "new", overwrite=True)
        assert contents(out) in (old, new) or not (out / "0").exists()
        with Numbered(out, is_folder=True).locked():
            assert contents(out) == (new if last else old)
