"""status.json: where a run is, or how it ended."""

import datetime
import json
import os
import re
import socket
import threading
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit._files import check_version, write_json
from asrkit.errors import RunError
from asrkit.runtime import Memory, gigabytes, process_bytes

_VERSION = 1


class StatusFile:
    def __init__(self, run_dir: Path, worker_index: int) -> None:
        self.path = run_dir / (f"status.{worker_index}.json" if worker_index else "status.json")
        self._writing = threading.Lock()
        self._ended = self._failing = False

    def write(self, state: str, phase: str, step: int | None, memory: Memory, reason: str | None) -> None:
        """A state other than "running" is the last word. A failure to write is a warning, given once."""
        status = {
            "version": _VERSION,
            "state": state,
            "reason": reason,
            "phase": phase,
            "step": step,
            "memory": {
                "process_bytes": process_bytes(),
                "used_bytes": memory.used,
                "limit_bytes": memory.limit,
            },
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        }
        with self._writing:
            if self._ended:
                return
            self._ended = state != "running"
            try:
                write_json(self.path, status)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.warning("%s cannot be written: %s.", self.path, error.strerror)
                self._failing = True

    def is_ours(self) -> bool:
        """Whether a run wrote the file, to judge by its beginning."""
        return (
            self.path.is_file()
            and re.match(rb'{\s*"version": \d+,\s*"state"', self.path.read_bytes()) is not None
        )

    def holder(self) -> str:
        """Who wrote the file, in brackets, if that can be told."""
        last = self._read()
        return f" (process {last['pid']} on {last['host']})" if {"pid", "host"} <= last.keys() else ""

    def report_last_run(self) -> None:
        """If the last run vanished, say where it was and what memory it held."""
        for partial in self.path.parent.glob(f".{self.path.name}.*.partial"):
            partial.unlink(missing_ok=True)
        last = self._read()
        if last.get("state") != "running":
            return
        try:
            memory = last["memory"]
            log.warning(
                'The last run was killed or crashed: at %s it was in the phase "%s"%s, and held %s of memory '
                "(%s of %s were in use).",
                last["time"],
                last["phase"],
                "" if last["step"] is None else f" at step {last['step']}",
                *(gigabytes(memory[key]) for key in ("process_bytes", "used_bytes", "limit_bytes")),
            )
        except (KeyError, TypeError):
            log.warning("The last run was killed or crashed, and %s does not say where.", self.path)

    def _read(self) -> dict[str, Any]:
        try:
            last = json.loads(self.path.read_bytes())
            check_version(self.path, last.get("version", _VERSION), _VERSION, RunError)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, AttributeError, TypeError) as error:
            log.warning("%s cannot be read (%s), so how the last run ended is not known.", self.path, error)
            return {}
        return last
