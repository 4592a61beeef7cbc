"""Decoding audio, and finding its speech, on other threads while a GPU transcribes what came before."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class Ahead(Iterator[T]):
    """The same items, or the same error, made on a thread that starts at once and keeps one or two ahead."""

    def __init__(self, items: Iterable[T]) -> None:
        self._ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(1)
        self._is_closed = False
        # It may be waiting on a pipe when the program ends.
        threading.Thread(target=self._make, args=[items], name="reading ahead", daemon=True).start()

    def _make(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._ready.put((item, None))
                if self._is_closed:
                    return
            self._ready.put((None, StopIteration()))
        except BaseException as error:  # noqa: BLE001  The reader raises it.
            self._ready.put((None, error))

    def __next__(self) -> T:
        if self._is_closed:
            raise StopIteration
        item, error = self._ready.get()
        if error is not None:
            self._is_closed = True
            raise error
        return item

    def close(self) -> None:
        """Let the thread end, once it has made the item that it is at."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            self._ready.get_nowait()
