"""Where a run is, for whatever changes in its course."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Clock(NamedTuple):
    """The time of an update. A schedule gets numbers, and a layer scalar float32 tensors.

    Attributes:
        step: The updates that came before this one.
        epoch: The finished passes over the training data.
        share: The finished share of the run, from 0 to 1.
    """

    step: Any
    epoch: Any = 0
    share: Any = 0.0


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


def current_clock() -> Clock | None:
    """That of the update which the trainer or `fit` is tracing. Outside one, as in decoding, it is None."""
    return _clock.get()


@contextmanager
def clock_at(clock: Clock) -> Iterator[None]:
    """Within this, `current_clock` gives `clock`. A training loop of your own puts it around the model."""
    token = _clock.set(clock)
    try:
        yield
    finally:
        _clock.reset(token)
