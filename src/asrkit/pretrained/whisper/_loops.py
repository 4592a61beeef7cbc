"""Telling a decoder that is stuck from speech that repeats itself.

Limits count characters and not tokens, since one character of Malayalam takes up to three tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_CHARACTERS_PER_SECOND, _SPARE_CHARACTERS = 35, 40  # Fast English has about 20.
_REPEATS_PER_SECOND, _REPEAT_LIMITS = 3, (8, 24)
_PASSAGE_REPEATS, _PASSAGE_CHARACTERS = 4, 40
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Repetition(NamedTuple):
    """The last `length` tokens repeat with this `period`."""

    period: int
    length: int

    @property
    def repeats(self) -> int:
        return self.length // self.period


def final_repetition(ids: Sequence[int]) -> Repetition | None:
    """The longest stretch that ends `ids` and holds some run of tokens at least twice."""
    backwards, found = np.array(ids[::-1]), None
    for period in np.flatnonzero(backwards[1 : len(ids) // 2 + 1] == backwards[:1]) + 1:
        agreeing = np.append(backwards[period:] == backwards[:-period], False).argmin()
        if agreeing >= period and (found is None or period + agreeing > found.length):
            found = Repetition(int(period), int(period + agreeing))
    return found


def sound_length(ids: Sequence[int], piece_bytes: Sequence[bytes], seconds: float) -> int | None:
    """If `ids` cannot be what was said in so many seconds, how many of them come before the repeats."""
    spoken = [place for place, label in enumerate(ids) if piece_bytes[label]]  # Timestamps never repeat.
    text = [ids[place] for place in spoken]

    def characters(labels: Sequence[int]) -> int:
        return len(b"".join(piece_bytes[label] for label in labels).translate(None, _CONTINUATION_BYTES))

    too_fast = characters(text) > _MOST_CHARACTERS_PER_SECOND * seconds + _SPARE_CHARACTERS
    repetition = final_repetition(text)
    if repetition is None:
        return len(ids) if too_fast else None
    fewest, most = _REPEAT_LIMITS
    limit = min(max(_REPEATS_PER_SECOND * seconds, fewest), most)
    if characters(text[-repetition.period :]) >= _PASSAGE_CHARACTERS:
        limit = _PASSAGE_REPEATS
    if not too_fast and repetition.repeats < limit:
        return None
    return spoken[len(text) - repetition.length + repetition.period]
