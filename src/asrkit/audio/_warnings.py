"""What the loader has to say about a recording that it could read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from asrkit._console import log


class AudioWarning(NamedTuple):
    """A repair that was made or, for "huge_samples", a fault that has none."""

    kind: Literal["cancelling_channels", "integer_scale", "very_quiet", "huge_samples"]
    message: str


_collected: ContextVar[list[AudioWarning] | None] = ContextVar("audio_warnings", default=None)


@contextmanager
def collect_warnings() -> Iterator[list[AudioWarning]]:
    """Gather the warnings about the audio that this thread reads, in place of logging them."""
    warnings: list[AudioWarning] = []
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)


def warn(warning: AudioWarning) -> None:
    if (collected := _collected.get()) is None:
        log.warning("%s", warning.message)
    else:
        collected.append(warning)
