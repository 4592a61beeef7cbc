"""Timeouts that a suspended process does not use up."""

import time

_LONGEST_TICK_SECONDS = 2.0


class Patience:
    """Runs out after `seconds` of this process's own waiting. Ask it at least once a second.

    A longer gap means that the process was suspended, as by Ctrl-Z or `scontrol suspend`. The other
    workers probably were too, so the gap is not held against them.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.renew()

    def renew(self) -> None:
        self._left, self._asked = self._seconds, time.monotonic()

    def has_run_out(self) -> bool:
        before, self._asked = self._asked, time.monotonic()
        self._left -= min(self._asked - before, _LONGEST_TICK_SECONDS, self._seconds / 2)
        return self._left < 0
