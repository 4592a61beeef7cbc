"""What a teacher hears in a recording, and where between its words the recording can be cut."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from asrkit.audio import load_audio
from asrkit.errors import AudioError
from asrkit.labelling._pauses import Boundary, Loudness
from asrkit.labelling._words import Heard, heard_words

if TYPE_CHECKING:
    from asrkit.inference import Recognizer

_SPANS_AT_ONCE = 32


class Hearing(NamedTuple):
    """`boundaries` has one before each word and one after the last, or None where nothing can be cut."""

    words: list[Heard]
    boundaries: list[Boundary | None]
    language: str | None


@dataclasses.dataclass(frozen=True)
class Teacher:
    recognizer: "Recognizer"
    search: dict[str, Any]
    channel: int | None
    max_seconds: float

    def hear(self, paths: Sequence[Path], advance: Callable[[float], None]) -> Iterator[Hearing | AudioError]:
        if self.recognizer.has_word_times:
            return self._hear_whole(paths, advance)
        return (self._hear_in_spans(path, advance) for path in paths)

    def _hear_whole(
        self, paths: Sequence[Path], advance: Callable[[float], None]
    ) -> Iterator[Hearing | AudioError]:
        results = self.recognizer.transcribe_files(
            paths, advance=advance, channel=self.channel, **self.search
        )
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, AudioError):
                yield result
            elif not result.has_word_times:  # A CTC head may have no room for its decoder's words.
                yield self._hear_in_spans(path, lambda seconds: None)
            elif words := heard_words(result.words):
                yield Hearing(words, Loudness.of_file(path, self.channel).boundaries(words), result.language)
            else:
                yield Hearing([], [None], result.language)

    def _hear_in_spans(self, path: Path, advance: Callable[[float], None]) -> Hearing | AudioError:
        """With no word times, the recording is cut first, by its loudness alone."""
        words: list[Heard] = []
        try:
            spans = Loudness.of_file(path, self.channel).spans(self.max_seconds)
            for first in range(0, len(spans), _SPANS_AT_ONCE):
                batch = spans[first : first + _SPANS_AT_ONCE]
                words += self._words_in(path, batch)
                advance(batch[-1][1] - batch[0][0])
        except AudioError as error:
            return error
        if not words:
            return Hearing([], [None], None)
        between = (None if b.joined else Boundary(a.end, b.start, 1.0) for a, b in itertools.pairwise(words))
        start, end = words[0].start, words[-1].end
        return Hearing(words, [Boundary(start, start, 1.0), *between, Boundary(end, end, 1.0)], None)

    def _words_in(self, path: Path, spans: Sequence[tuple[float, float]]) -> Iterator[Heard]:
        rate = self.recognizer.sample_rate
        waveforms = [
            load_audio(path, sample_rate=rate, offset=start, duration=end - start, channel=self.channel)
            for start, end in spans
        ]
        transcripts = self.recognizer.transcribe_batch(waveforms, rate, **self.search)
        for (start, end), transcript in zip(spans, transcripts, strict=True):
            for index, word in enumerate(heard_words(transcript.words)):
                yield dataclasses.replace(word, start=start, end=end, joined=index > 0)
