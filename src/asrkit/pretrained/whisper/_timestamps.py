"""Whisper's timestamp tokens: where one may come, and the segments that they mark."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from asrkit.decoding import Decoded

LATEST_FIRST = 50  # In frames: the first segment starts within a second, as in training.
COUNT = 1501  # From 0 to 30 s. Tokens that were added later may follow them.


@dataclasses.dataclass(frozen=True)
class Timestamps:
    """`ids[n]` stands for the nth encoder frame. `end` closes a sequence."""

    ids: range
    end: int

    def restrict(self, logits: np.ndarray, written: Sequence[int]) -> None:
        """Rule out, in `[V]`, what may not follow `written`: each segment lies between two rising times."""
        first, after = self.ids.start, self.ids.stop
        times, stamped = logits[first:after].copy(), [label for label in written if label in self.ids]
        after_time = bool(written) and written[-1] in self.ids
        opened = after_time and (len(written) == 1 or written[-2] in self.ids)
        if opened:
            logits[first:after] = -np.inf
            return
        if not written:
            times[LATEST_FIRST + 1 :] = -np.inf
        else:  # A segment may open where the last one closed, and has a length.
            times[: stamped[-1] - first + (0 if after_time else 1)] = -np.inf
        logits[first:after] = -np.inf
        may_end = logits[self.end]
        if not written or after_time:
            logits[:] = -np.inf
            logits[self.end] = may_end if written else -np.inf
        # The times share their probability among many tokens, so they compete together.
        if np.logaddexp.reduce(times) > logits.max():
            logits[:] = -np.inf
        logits[first:after] = times

    def segments(self, labels: Decoded, frames: int) -> Decoded:
        """The text of `labels`, each token with its segment's first and last frame, within `frames`."""
        starts: list[int] = []
        ends: list[int] = []
        kept, start = [], 0
        for place, label in enumerate(labels.ids):
            if label in self.ids:
                start = min(label - self.ids.start, frames)
                ends += [start] * (len(starts) - len(ends))
            else:
                kept.append(place)
                starts.append(start)
        ends += [frames] * (len(starts) - len(ends))
        return Decoded(
            tuple(labels.ids[place] for place in kept),
            tuple(labels.log_probs[place] for place in kept),
            tuple(starts),
            labels.score,
            tuple(ends),
        )

    def left_off_at(self, ids: Sequence[int]) -> int | None:
        """Whisper opens a segment and stops if it wants to hear the rest in a new window: that frame."""
        if len(ids) > 2 and ids[-1] in self.ids and ids[-2] in self.ids:
            return ids[-2] - self.ids.start
        return None
