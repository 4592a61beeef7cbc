"""Sharing one model among clients, so that one who asks for much does not hold up the others."""

import asyncio
import dataclasses
import itertools
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


@dataclasses.dataclass
class Account:
    """A request's or a live stream's. `until` is where its last step ended, on the scheduler's clock."""

    until: float = 0.0


class Scheduler:
    """Runs steps of work in one thread, by start-time fair queueing.

    The clock counts the time that each client would have had, were it shared equally. A step starts at the
    clock or, if that is later, where its client's last step ended. So a newcomer goes before a recording that
    is under way, and no run of newcomers starves it. A step that is cancelled while it waits never runs.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "recognizer")
        self._waiting: queue.PriorityQueue[tuple[float, int, Account, Callable[[], Any], Future[Any]]]
        self._waiting = queue.PriorityQueue()
        self._clock, self._arrivals = 0.0, itertools.count()

    async def run(self, account: Account, step: Callable[[], T]) -> T:
        result: Future[T] = Future()
        self._waiting.put((max(self._clock, account.until), next(self._arrivals), account, step, result))
        self._thread.submit(self._run_earliest)
        return await asyncio.wrap_future(result)

    def _run_earliest(self) -> None:
        start, _, account, step, result = self._waiting.get()
        if not result.set_running_or_notify_cancel():
            return
        started = time.perf_counter()
        try:
            value = step()
        except Exception as error:  # noqa: BLE001  It is raised again where it is awaited.
            result.set_exception(error)
        else:
            seconds = time.perf_counter() - started
            account.until = start + seconds
            self._clock = max(self._clock, start) + seconds / (2 + self._waiting.qsize())
            result.set_result(value)
