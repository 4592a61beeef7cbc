"""A thread beside the run that records where it is, and notices stalls, signals and scarce memory."""

import contextlib
import dataclasses
import errno
import faulthandler
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from asrkit._console import console, log, progress_listeners
from asrkit._exit import end_process, exit_listeners
from asrkit.errors import AsrkitError, RunError
from asrkit.run._console_log import ConsoleLog
from asrkit.run._files import check_is_free
from asrkit.run._status import StatusFile
from asrkit.run._watchdog import watched
from asrkit.runtime import gigabytes, memory_limits

_TICK_SECONDS = 1.0
_NOTICE_SECONDS = 30.0
_BACKSTOP_SECONDS = 10.0
# `timeout`, `make` and Slurm can deliver one signal twice, directly and through the process group.
_ECHO_SECONDS = 0.25
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STANDARD_ERROR = 2


@dataclasses.dataclass
class _NamedPhase:
    name: str
    started: float
    noticed: float


class Monitor:
    """Holds the run folder's lock, keeps status.json current, and ends a run that has stalled.

    Attributes:
        stop_reason: Set when the run should checkpoint and stop: after a signal, or near the memory limit.
        stop_signal: The signal, if it was one.
    """

    def __init__(
        self,
        run_dir: Path,
        *,
        stall_warning_seconds: float,
        stall_limit_seconds: float,
        max_memory_share: float,
        worker_index: int = 0,
    ) -> None:
        self.stop_reason: str | None = None
        self.stop_signal: signal.Signals | None = None
        self._run_dir = Path(run_dir)
        self._warning_seconds, self._limit_seconds = stall_warning_seconds, stall_limit_seconds
        self._max_memory_share = max_memory_share
        self._worker_index = worker_index
        self._status = StatusFile(self._run_dir, worker_index)
        self._phases: tuple[_NamedPhase, ...] = ()
        self._failed_in: tuple[BaseException, str] | None = None
        self._step: int | None = None
        self._last_beat = self._last_step = time.monotonic()
        self._warned_of: float | None = None
        self._first_signal: float | None = None
        self._leaving = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._claim_folder(stack)
            self._log = stack.enter_context(ConsoleLog(self._run_dir, self._worker_index))
            self._status.report_last_run()
            self._record("running")
            self._bell, self._ear = map(stack.enter_context, socket.socketpair())
            self._bell.setblocking(False)
            progress_listeners.append(self.beat)
            stack.callback(progress_listeners.remove, self.beat)
            exit_listeners.append(self._record_failure)
            stack.callback(exit_listeners.remove, self._record_failure)
            stack.callback(setattr, threading, "excepthook", threading.excepthook)
            threading.excepthook = _end_for_thread
            backstop = self._limit_seconds + min(self._limit_seconds, _BACKSTOP_SECONDS)
            self._feed_watchdog = stack.enter_context(watched(backstop, self._end_for_stall))
            self.beat()
            self._thread = threading.Thread(target=self._watch, name="monitor", daemon=True)
            self._thread.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._stack:
            self._leaving = True
            self._bell.send(b"\0")
            self._thread.join()
            phase = self._failed_in[1] if self._failed_in and self._failed_in[0] is error else None
            if self.stop_reason and (error is None or isinstance(error, AsrkitError | SystemExit)):
                self._record("stopped", self.stop_reason, phase)
            elif error is None:
                self._record("finished")
            elif isinstance(error, KeyboardInterrupt):
                self._record("stopped", "interrupted", phase)
            else:
                self._record("failed", str(error) if isinstance(error, AsrkitError) else repr(error), phase)

    def beat(self, step: int | None = None) -> None:
        """Mark progress, and with `step`, the number of updates done."""
        self._last_beat = time.monotonic()
        if step is not None:
            self._step, self._last_step = int(step), self._last_beat

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Name what the run is doing. Entering and leaving count as progress."""
        self.beat()
        outer = self._phases
        self._phases = (*outer, _NamedPhase(name, self._last_beat, self._last_beat))
        with contextlib.suppress(BlockingIOError):  # It has been rung already.
            self._bell.send(b"\0")
        try:
            yield
        except BaseException as error:
            if not self._failed_in or self._failed_in[0] is not error:
                self._failed_in = error, name
            raise
        finally:
            self.beat()
            if outer:
                outer[-1].noticed = self._last_beat
            self._phases = outer

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Let SIGTERM, SIGHUP and Ctrl-C set `stop_reason`, and a second one end the process."""
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _STOP_SIGNALS:
                    if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                        continue  # As under nohup.
                    previous = signal.signal(number, lambda number, _: self._ask_to_stop(number))
                    stack.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
                # Handlers wait while the main thread is in native code. This reaches the watcher at once.
                wakeup = signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
                stack.callback(signal.set_wakeup_fd, wakeup)
            yield

    def _claim_folder(self, stack: contextlib.ExitStack) -> None:
        try:
            self._run_dir.mkdir(parents=True, exist_ok=True)
            if self._worker_index == 0:
                check_is_free(self._run_dir, has_our_status=self._status.is_ours())
                stack.enter_context(filelock.FileLock(self._run_dir / ".lock", timeout=0))
        except filelock.Timeout:
            raise RunError(
                f"{self._run_dir} is in use by another run{self._status.holder()}. "
                "Stop that run, or choose another run_dir."
            ) from None
        except (OSError, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RunError(
                f"run_dir {self._run_dir} cannot be written and locked: {cause}. Choose another."
            ) from error

    @property
    def _phase_name(self) -> str:
        phases = self._phases
        return phases[-1].name if phases else "starting" if self._step is None else "running"

    def _record(self, state: str, reason: str | None = None, phase: str | None = None) -> None:
        memory = max(memory_limits(), key=lambda limit: limit.share)
        if state == "running" and memory.share >= self._max_memory_share and not self.stop_reason:
            self.stop_reason = (
                f"the {memory.owner} has used {gigabytes(memory.used)} of its {gigabytes(memory.limit)} of "
                f"memory, more than train.max_memory_share ({self._max_memory_share:g}) allows"
            )
        phase = phase or ("done" if state == "finished" else self._phase_name)
        self._status.write(state, phase, self._step, memory, reason)
        if reason:
            self._log.write(f"{state}: {reason}")

    def _record_failure(self, reason: str) -> None:
        self._record("failed", reason)

    def _ask_to_stop(self, number: int) -> None:
        if self.stop_signal is None:
            self.stop_signal = signal.Signals(number)
            self.stop_reason = f"received {self.stop_signal.name}"

    def _watch(self) -> None:
        tick = min(_TICK_SECONDS, self._warning_seconds / 4, self._limit_seconds / 4)
        last_tick = time.monotonic()
        while not self._leaving:
            self._feed_watchdog()
            now = time.monotonic()
            if (suspended := now - last_tick - 2 * tick) > 0:  # Nothing could progress meanwhile.
                self._last_beat = min(self._last_beat + suspended, now)
            last_tick = now
            self._check_progress(now)
            self._record("running")
            if select.select([self._ear], [], [], tick)[0]:
                for number in self._ear.recv(4096):
                    if number in _STOP_SIGNALS:
                        self._hear_signal(number)

    def _hear_signal(self, number: int) -> None:
        if self._first_signal is None:
            self._first_signal = time.monotonic()
            self._ask_to_stop(number)
            log.warning(
                "%s: stopping at the next update, with a checkpoint. Send it again to end at once.",
                signal.Signals(number).name,
            )
        elif number != signal.SIGHUP and time.monotonic() - self._first_signal > _ECHO_SECONDS:
            end_process(f"ended at once by a second signal ({signal.Signals(number).name}).", 128 + number)

    def _describe_stall(self, quiet: float) -> str:
        at_step = "" if self._step is None else f" at step {self._step}"
        return f'The phase "{self._phase_name}"{at_step} has stalled: no progress for {quiet:.0f} s.'

    def _end_for_stall(self) -> None:
        stall = self._describe_stall(time.monotonic() - self._last_beat)
        end_process(f"{stall} The stacks are above. If it is only slow, raise train.stall_limit_seconds.", 1)

    def _check_progress(self, now: float) -> None:
        last_beat, phases = self._last_beat, self._phases
        quiet = now - last_beat
        if quiet >= self._limit_seconds:
            faulthandler.dump_traceback(_STANDARD_ERROR)
            self._end_for_stall()
        elif quiet >= self._warning_seconds and self._warned_of != last_beat:
            self._warned_of, stall = last_beat, self._describe_stall(quiet)
            log.warning("%s The run ends at %g s. Every thread's stack follows.", stall, self._limit_seconds)
            faulthandler.dump_traceback(_STANDARD_ERROR)
        elif phases and now - max(phases[-1].noticed, self._last_step) >= _NOTICE_SECONDS:
            phases[-1].noticed = now
            log.info("Still %s (%.0f s so far)", phases[-1].name, now - phases[-1].started)


def _end_for_thread(failure: threading.ExceptHookArgs) -> None:
    error = failure.exc_value
    if isinstance(error, SystemExit):
        return
    if (
        isinstance(error, OSError)
        and error.errno == errno.EIO
        and type(failure.thread).__module__ == "rich.live"
    ):
        console.quiet = True  # The progress bar's terminal has hung up.
        return
    if isinstance(error, AsrkitError):
        end_process(str(error), error.exit_code)
    try:
        traceback.print_exception(failure.exc_type, error, failure.exc_traceback)
    finally:
        end_process(f"the thread {failure.thread.name if failure.thread else ''} failed: {error!r}", 1)
