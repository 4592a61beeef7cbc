import os
import subprocess
import sys

import pytest

import asrkit
from asrkit import cli
from asrkit._console import log
from asrkit.errors import ConfigError, TrainingError
from tests.corpora import writers


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    """The command sets up the whole process; other tests must not inherit that."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", False)
    monkeypatch.setenv("ASRKIT_VERBOSE", "0")


def exit_code(*arguments):
    with pytest.raises(SystemExit) as end:
        cli.main([str(argument) for argument in arguments])
    return end.value.code


def fail_with(monkeypatch, error):
    def read_corpus(*arguments, **options):
        raise error

    monkeypatch.setattr("asrkit.corpora.read_corpus", read_corpus)


def test_help_lists_every_command_and_loads_no_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "asrkit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in result.stdout for name in cli._COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"tensorflow", "keras"}


def test_version_and_usage(capsys):
    assert exit_code("--version") == 0 and capsys.readouterr().out == f"asrkit {asrkit.__version__}\n"
    assert exit_code() == 0 and "Commands:" in capsys.readouterr().out
    assert exit_code("insepct") == exit_code("inspect") == exit_code("inspect", "a", "--column", "b") == 2
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (ConfigError("[a].yaml: bad\x1b.\n  Mend it."), 2, "error: [a].yaml: bad\\x1b.\n  Mend it.\n"),
        (TrainingError("It diverged."), 1, "error: It diverged.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_expected_endings_have_no_traceback(monkeypatch, capsys, error, code, message):
    fail_with(monkeypatch, error)
    assert exit_code("inspect", "a") == code
    assert capsys.readouterr() == ("", message)


@pytest.mark.parametrize(("error", "raised"), [(KeyError, KeyError), (EOFError, RuntimeError)])
def test_a_bug_keeps_its_traceback(monkeypatch, error, raised):
    fail_with(monkeypatch, error)
    hook = sys.excepthook
    with pytest.raises(raised):
        cli.main(["inspect", "a"])
    assert sys.excepthook is hook


@pytest.mark.parametrize(
    ("words", "verbose"),
    [("--verbose inspect a", "1"), ("inspect a --verbose", "1"), ("inspect -- --verbose", "0")],
)
def test_verbose_before_or_after_the_command(capsys, words, verbose):
    assert exit_code(*words.split()) == 2 and "no such file" in capsys.readouterr().err
    assert os.environ["ASRKIT_VERBOSE"] == verbose


def test_a_command_alone(tmp_path, capsys):
    manifest, out = writers.write(tmp_path / "m.csv", "x,y\nclips/1-1-0.wav,hi"), tmp_path / "out"
    writers.clips(tmp_path)
    with pytest.raises(SystemExit) as end:
        cli.run_alone("prepare", [str(manifest), f"--out={out}", "--column=audio=x", "--column=text=y"])
    assert end.value.code == 0 and capsys.readouterr().out == f"{out}\n"


def test_a_reader_that_has_gone_is_no_error(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "asrkit", "inspect", "--list", writers.nemo(tmp_path)]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open(writer, "wb") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=buffered)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("words", "redirection", "unbuffered", "cause"),
    [
        ("inspect --list", "> /dev/full", "", "No space left"),
        ("inspect --list", ">&-", "", "Bad file descriptor"),
        ("inspect --help", "> /dev/full", "1", "No space left"),
    ],
)
def test_a_full_or_closed_standard_output_is_named(tmp_path, words, redirection, unbuffered, cause):
    command = [
        "sh",
        "-c",
        f'"$0" -m asrkit {words} "$1" {redirection}',
        sys.executable,
        writers.nemo(tmp_path),
    ]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: Standard output cannot be written: {cause}")
    assert result.stderr.count("\n") == 1
