"""A transcript that is made bit by bit, as its caller asks."""

from collections.abc import Iterator

from asrkit.errors import AudioError
from asrkit.inference._batching import Step
from asrkit.inference._segments import Segment
from asrkit.inference._transcript import Transcript


class Transcription:
    """Iterate over it for a recording's segments, or call `step`. No work is done in between.

    Attributes:
        transcript: The whole, once all has been heard; until then `None`.
    """

    def __init__(self, steps: Iterator[Step]) -> None:
        self._steps = steps
        self.transcript: Transcript | None = None

    def step(self) -> list[Segment]:
        """The next segments, after at most about a batch's work. Where nobody speaks there are none."""
        segments, result = next(self._steps, ([], self.transcript))
        if isinstance(result, AudioError):
            raise result
        self.transcript = result
        return segments

    def __iter__(self) -> Iterator[Segment]:
        while self.transcript is None:
            yield from self.step()
