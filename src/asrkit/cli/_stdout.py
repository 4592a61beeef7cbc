"""Standard output, whose faults are the user's set-up and not a bug."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, cast

from asrkit.errors import AsrkitError


@contextmanager
def checked_stdout() -> Iterator[None]:
    """Within the block, a write that fails raises AsrkitError, or BrokenPipeError if the reader has gone."""
    if sys.stdout is None:  # It was closed, and `print` would drop the results with no word.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 1)
        sys.stdout = os.fdopen(1, "w")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Transcripts come in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with redirect_stdout(cast(TextIO, _Checked(sys.stdout))) as stream:
        try:
            yield
        finally:
            stream.flush()


class _Checked:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if text == "":  # click tries this on a stream, and swallows what it raises.
            return 0
        with self._naming_failure():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._naming_failure():
            self._stream.flush()

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())  # Python flushes again at exit.
            if isinstance(error, BrokenPipeError):
                raise
            raise AsrkitError(
                f"Standard output cannot be written: {error.strerror}. "
                "What was printed is incomplete: send it somewhere else."
            ) from error
