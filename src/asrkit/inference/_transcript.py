"""What a recogniser returns."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from asrkit.inference._segments import Segment, Word
from asrkit.inference._subtitles import as_srt, as_vtt


@dataclass(frozen=True, slots=True)
class Alternative:
    """An entry of an n-best list. Scores are natural logs, and higher is better."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """What was said in a recording of so many `seconds`.

    Attributes:
        segments: Phrases that suit subtitles. Without word times, where they are cut is an estimate.
        nbest: After a beam search, the best texts, this one first.
        language: Its code, from a model that is told it or detects it.
        warnings: What may make the text wrong, such as a loop that was cut.
    """

    text: str
    seconds: float
    words: tuple[Word, ...] = dataclasses.field(default=(), repr=False)
    segments: tuple[Segment, ...] = dataclasses.field(default=(), repr=False)
    nbest: tuple[Alternative, ...] = dataclasses.field(default=(), repr=False)
    language: str | None = dataclasses.field(default=None, repr=False)
    warnings: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    @property
    def has_word_times(self) -> bool:
        return all(word.start is not None for word in self.words)

    def as_dict(self) -> dict[str, Any]:
        words = [
            {"word": word.text, "start": word.start, "end": word.end, "confidence": round(word.confidence, 4)}
            for word in self.words
        ]
        return {
            "text": self.text,
            "seconds": round(self.seconds, 3),
            "times": "words" if self.has_word_times else "segments",
            "words": words,
            "segments": [dataclasses.asdict(each) | {"tokens": list(each.tokens)} for each in self.segments],
            "nbest": list(map(dataclasses.asdict, self.nbest)),
            "language": self.language,
            "warnings": list(self.warnings),
        }

    def as_srt(self, **layout: Any) -> str:
        """SubRip subtitles. `layout` takes `max_line_width` and `max_lines`."""
        return as_srt(self, **layout)

    def as_vtt(self, **layout: Any) -> str:
        """WebVTT subtitles. `layout` takes `max_line_width` and `max_lines`."""
        return as_vtt(self, **layout)


def without_word_times(transcript: Transcript) -> Transcript:
    words = tuple(dataclasses.replace(word, start=None, end=None) for word in transcript.words)
    return dataclasses.replace(transcript, words=words)
