"""Progress and logs. They go to standard error, so that standard output holds only results."""

import errno
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads on. The main thread is told, so that it can save its work; rich would just exit."""
        self.quiet = True
        if threading.current_thread() is threading.main_thread():
            raise BrokenPipeError(errno.EPIPE, "Standard error was closed")


console = _Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
log = logging.getLogger("asrkit")

_PLAIN_LINE_SECONDS = 10.0
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

progress_listeners: list[Callable[[], None]] = []


def note_progress() -> None:
    """Tell whoever watches for stalls that work goes on."""
    for listener in progress_listeners:
        listener()


def escape_controls(text: str) -> str:
    """Spell out what would drive a terminal, or reorder its line. Line ends, and joiners in words, stay."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_controls_in_json(text: str) -> str:
    """The same for JSON, whose meaning stays."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = escape_controls(record.getMessage())
        try:
            if record.levelno >= logging.WARNING:
                console.print(f"warning: {text}", style="bold yellow")
            else:
                console.print(text)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            console.quiet = True  # The terminal has hung up. SIGHUP says what is to happen.


def show_logs() -> None:
    """Print the `asrkit` logger's messages, unless the program has set up logging of its own."""
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(_ConsoleHandler())
        # absl adds a root handler at its first message, which would print ours twice.
        log.propagate = False


@contextmanager
def quietly() -> Iterator[None]:
    """Log nothing, for a trial of work that will be done again and say it all then."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which moves a bar on a terminal and now and then logs a line elsewhere."""
    if console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(
            *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(description, total=total)

            def advance_bar(amount: float) -> None:
                note_progress()
                bar.advance(task, amount)

            yield advance_bar
        return

    started = last_line = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_line
        note_progress()
        done += amount
        now = time.monotonic()
        if now - last_line >= _PLAIN_LINE_SECONDS:
            last_line = now
            share = f"{done / total:.0%}" if total else f"{done:,.0f}"
            log.info("%s: %s after %.0f s", description, share, now - started)

    yield advance
