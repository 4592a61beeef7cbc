"""A process that ends a run whose every thread is stuck, because native code holds the interpreter's lock.

A timer inside the run could do that too, but it would also end a run that was only suspended.
"""

import contextlib
import faulthandler
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

import psutil

_SIGNAL = signal.SIGVTALRM  # Nothing else here uses it, and schedulers do not send it.
_TICK_SECONDS, _GRACE_SECONDS = 0.5, 10.0
_STANDARD_ERROR = 2


@contextlib.contextmanager
def watched(limit_seconds: float, on_stall: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yield a function to call regularly. After so long with no call, the run ends, with its stacks.

    It ends through `on_stall` if a signal frees the main thread, and otherwise by SIGKILL.
    """
    with contextlib.ExitStack() as stack:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread:
            stack.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, lambda *_: on_stall()))
        faulthandler.register(_SIGNAL, _STANDARD_ERROR, chain=on_main_thread)
        stack.callback(faulthandler.unregister, _SIGNAL)
        command = [sys.executable, "-P", __file__, str(os.getpid()), str(limit_seconds)]
        # In its own session, so that Ctrl-C does not reach it.
        watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        stack.enter_context(watchdog)
        stack.callback(watchdog.kill)

        def feed() -> None:
            assert watchdog.stdin is not None
            # A scheduler signals every process of a job. The run must still reach its checkpoint.
            with contextlib.suppress(BrokenPipeError):
                watchdog.stdin.write(b".")

        yield feed


def _watch(run: psutil.Process, limit_seconds: float) -> None:
    quiet = 0.0  # Counted in ticks, so that a suspension of both processes adds nothing.
    while quiet < limit_seconds:
        if select.select([sys.stdin], [], [], _TICK_SECONDS)[0]:
            if not os.read(sys.stdin.fileno(), 4096):
                return
            quiet = 0.0
        elif run.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            quiet += _TICK_SECONDS
    run.send_signal(_SIGNAL)
    if not select.select([sys.stdin], [], [], _GRACE_SECONDS)[0]:
        print("error: the run has stalled in native code. The stacks are above.", file=sys.stderr)
        run.kill()


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        _watch(psutil.Process(int(sys.argv[1])), float(sys.argv[2]))
