import json
import logging
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from asrkit.errors import DataError, RunError
from asrkit.run import Monitor, _monitor
from asrkit.runtime._memory import Memory

PROGRAM = """
import ctypes, sys, threading, time
from pathlib import Path
from asrkit._console import show_logs
from asrkit.errors import DataError
from asrkit.run import Monitor

show_logs()
limits = dict(stall_warning_seconds={limit} / 3, stall_limit_seconds={limit}, max_memory_share=1)
with Monitor(Path(sys.argv[1]), **limits) as monitor, monitor.deferring_signals():
    monitor.beat(7)
    with monitor.phase("saving a checkpoint"):
        print("ready", flush=True)
{body}
"""


@pytest.fixture
def start(tmp_path):
    """Start a process that runs `body` under a monitor, and wait until it gets there."""
    processes = []

    def start(body, limit=600):
        program = PROGRAM.format(limit=limit, body=textwrap.indent(body, " " * 8))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes))
        assert processes[-1].stdout.readline() == "ready\n"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def monitor(run_dir, **settings):
    defaults = {"stall_warning_seconds": 600, "stall_limit_seconds": 600, "max_memory_share": 1}
    return Monitor(run_dir, **defaults | settings)


def status(run_dir, *keys):
    content = json.loads((run_dir / "status.json").read_text())
    return tuple(content[key] for key in keys)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_status_follows_the_run(tmp_path):
    with monitor(tmp_path) as watcher:
        assert status(tmp_path, "state", "phase", "step", "pid") == ("running", "starting", None, os.getpid())
        watcher.beat(3)
        with watcher.phase("training"), watcher.phase("evaluating"):
            wait_for(lambda: status(tmp_path, "phase", "step") == ("evaluating", 3))
    assert status(tmp_path, "state", "phase", "version") == ("finished", "done", 1)
    assert status(tmp_path, "memory")[0]["process_bytes"] > 2**20


def test_an_error_is_recorded_with_its_innermost_phase(tmp_path, caplog):
    with (
        pytest.raises(DataError),
        monitor(tmp_path) as watcher,
        watcher.phase("outer"),
        watcher.phase("inner"),
    ):
        raise DataError("no audio")
    assert status(tmp_path, "state", "phase", "reason") == ("failed", "inner", "no audio")
    with monitor(tmp_path):
        assert "killed" not in caplog.text


def test_a_long_phase_names_itself(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(_monitor, "_NOTICE_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "asrkit")
    with monitor(tmp_path) as watcher, watcher.phase("compiling"):
        wait_for(lambda: "Still compiling (" in caplog.text)


def test_scarce_memory_asks_the_run_to_stop(tmp_path, monkeypatch):
    limits = [Memory("host", 2**30, 2**36), Memory("container", 2**30, 2**33)]
    monkeypatch.setattr(_monitor, "memory_limits", lambda: limits)
    with monitor(tmp_path, max_memory_share=0.9) as watcher:
        assert watcher.stop_reason is None
        limits[1] = Memory("container", 15 * 2**29, 2**33)
        wait_for(lambda: watcher.stop_reason)
    assert "the container has used 7.5 GiB of its 8.0 GiB" in watcher.stop_reason
    assert status(tmp_path, "state", "reason") == ("stopped", watcher.stop_reason)


def test_a_stall_is_reported_with_stacks_and_then_ends_the_run(start, tmp_path):
    process = start("def stuck_here():\n    time.sleep(600)\nstuck_here()", limit=3)
    assert process.wait(60) == 1
    warning, _, ending = process.stderr.read().partition("error: ")
    assert 'warning: The phase "saving a checkpoint" at step 7 has stalled' in warning
    assert "in stuck_here" in warning
    assert "raise train.stall_limit_seconds" in ending
    assert status(tmp_path, "state", "phase") == ("failed", "saving a checkpoint")


def test_slow_progress_is_no_stall(start):
    body = "from asrkit._console import progress\nwith progress('Work', 60) as advance:\n"
    process = start(body + "    for _ in range(60):\n        time.sleep(0.05)\n        advance(1)", limit=2)
    assert process.wait(60) == 0


def test_a_stall_that_holds_the_interpreter_lock_ends_the_run_too(start):
    process = start("time.sleep(0.2)\nctypes.PyDLL(None).sleep(600)", limit=1)
    assert process.wait(60) == 1
    assert "most recent call first" in process.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_asks_the_run_to_stop(start, tmp_path, number):
    process = start("while not monitor.stop_reason:\n    time.sleep(0.02)\ntime.sleep(0.3)")
    process.send_signal(number)
    assert process.wait(60) == 0
    assert f"{number.name}: stopping at the next update, with a checkpoint" in process.stderr.read()
    assert status(tmp_path, "state", "reason") == ("stopped", f"received {number.name}")


def test_a_second_signal_ends_the_run_at_once(start):
    process = start("time.sleep(600)")
    process.send_signal(signal.SIGINT)
    assert "Send it again" in process.stderr.readline()
    time.sleep(0.4)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "ended at once by a second signal" in process.stderr.read()


def test_signal_handlers_are_put_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with monitor(tmp_path) as watcher, watcher.deferring_signals():
        assert signal.getsignal(signal.SIGTERM) != before
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize(
    ("error", "code", "expected"),
    [("KeyError(5)", 1, "the thread reader failed: KeyError(5)"), ("DataError('bad shard')", 2, "bad shard")],
)
def test_a_failure_in_any_thread_ends_the_run(start, tmp_path, error, code, expected):
    thread = "threading.Thread(target=fail, name='reader')"
    process = start(f"def fail():\n    raise {error}\n{thread}.start()\ntime.sleep(600)")
    assert process.wait(60) == code
    said = process.stderr.read()
    assert f"error: {expected}" in said
    assert ("Traceback" in said) == (code == 1)
    assert status(tmp_path, "state", "reason") == ("failed", expected)


def test_a_folder_takes_one_run_and_the_next_reports_a_hard_kill(start, tmp_path, caplog):
    process = start("time.sleep(600)")
    wait_for(lambda: status(tmp_path, "phase", "step") == ("saving a checkpoint", 7))
    with (
        pytest.raises(RunError, match=rf"in use by another run \(process {process.pid} on "),
        monitor(tmp_path),
    ):
        pass
    assert status(tmp_path, "pid") == (process.pid,)
    process.kill()
    process.wait()
    with monitor(tmp_path):
        assert "The last run was killed or crashed" in caplog.text
        assert 'in the phase "saving a checkpoint" at step 7, and held 0.' in caplog.text


def test_other_workers_share_the_folder_with_a_status_of_their_own(tmp_path):
    with monitor(tmp_path), monitor(tmp_path, worker_index=1):
        assert {file.name for file in tmp_path.glob("status*")} == {"status.json", "status.1.json"}


def test_a_damaged_status_is_reported_and_a_newer_one_refused(tmp_path, caplog):
    (tmp_path / "status.json").write_text('{"version": 1, "state": "run')
    with monitor(tmp_path):
        assert "how the last run ended is not known" in caplog.text
    (tmp_path / "status.json").write_text('{"version": 2, "state": "finished"}')
    with pytest.raises(RunError, match=r"format version 2.*Upgrade"), monitor(tmp_path):
        pass


def test_a_run_dir_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunError, match="cannot be written and locked: Not a directory"):
        monitor(tmp_path / "file/run").__enter__()


def test_a_suspended_run_goes_on_when_it_is_continued(start):
    process = start("for _ in range(30):\n    time.sleep(0.05)\n    monitor.beat()", limit=1)
    process.send_signal(signal.SIGSTOP)
    time.sleep(3)  # Longer than the limit, and than the watchdog's.
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0


def test_a_hang_up_is_ignored_under_nohup(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with monitor(tmp_path) as watcher, watcher.deferring_signals():
            os.kill(os.getpid(), signal.SIGHUP)
        assert watcher.stop_reason is None
    finally:
        signal.signal(signal.SIGHUP, before)
