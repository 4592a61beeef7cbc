"""asrkit.log: what every start of a run has said on the console, with the time."""

import datetime
import logging
from pathlib import Path
from typing import Self

from asrkit._console import escape_controls, log


class ConsoleLog(logging.Handler):
    """A failure to write is a warning, given once: a full disk should end a run at its checkpoint."""

    def __init__(self, run_dir: Path, worker_index: int) -> None:
        super().__init__()
        self._path = run_dir / (f"asrkit.{worker_index}.log" if worker_index else "asrkit.log")
        self._failing = False

    def __enter__(self) -> Self:
        log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def write(self, message: str) -> None:
        time = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        try:
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{time} {escape_controls(message)}\n")
            self._failing = False
        except OSError as error:
            if not self._failing:
                self._failing = True
                log.warning("%s cannot be written: %s.", self._path, error.strerror)
