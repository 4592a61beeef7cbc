"""Ending the process from another thread, when the main one cannot be reached."""

import os
import threading
from collections.abc import Callable
from typing import NoReturn

_LAST_WORDS_SECONDS = 5.0

exit_listeners: list[Callable[[str], None]] = []


def end_process(reason: str, code: int) -> NoReturn:
    """Print `reason`, pass it to the listeners, and exit without running any clean-up."""

    def last_words() -> None:
        try:
            # Not through the console, whose lock a stuck thread may hold. A live bar hides the cursor.
            os.write(2, f"\nerror: {reason}\n".encode(errors="replace") + b"\x1b[?25h" * os.isatty(2))
        finally:
            for listener in list(exit_listeners):
                listener(reason)

    try:
        speaker = threading.Thread(target=last_words, daemon=True)  # A hung disk must not keep us alive.
        speaker.start()
        speaker.join(_LAST_WORDS_SECONDS)
    finally:
        os._exit(code)
