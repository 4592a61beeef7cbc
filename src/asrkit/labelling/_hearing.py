"""What a teacher hears in a recording, and where between its words the recording can be cut."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from asrkit.errors import AudioError
from asrkit.labelling._pauses import Boundary, Loudness
from asrkit.labelling._words import Heard, heard_words

if TYPE_CHECKING:
    from asrkit.inference import Recognizer, Segment

_SPANS_AT_ONCE = 32


class Hearing(NamedTuple):
    """`boundaries` has one before each word and one after the last, or None where nothing can be cut."""

    words: list[Heard]
    boundaries: list[Boundary | None]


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
                boundaries = Loudness.of_file(path, self.channel).boundaries(words)
                yield _hearing(_with_languages(words, result.segments), boundaries)
            else:
                yield Hearing([], [None])

    def _hear_in_spans(self, path: Path, advance: Callable[[float], None]) -> Hearing | AudioError:
        """With no word times, the recording is cut into utterances first."""
        try:
            words = list(self._words_by_piece(path, advance))
        except AudioError as error:
            return error
        if not words:
            return Hearing([], [None])
        between = (None if b.joined else Boundary(a.end, b.start, 1.0) for a, b in itertools.pairwise(words))
        start, end = words[0].start, words[-1].end
        return _hearing(words, [Boundary(start, start, 1.0), *between, Boundary(end, end, 1.0)])

    def _words_by_piece(self, path: Path, advance: Callable[[float], None]) -> Iterator[Heard]:
        rate, done = self.recognizer.sample_rate, 0
        pieces = self.recognizer.speech_pieces(path, self.max_seconds, channel=self.channel)
        while batch := list(itertools.islice(pieces, _SPANS_AT_ONCE)):
            transcripts = self.recognizer.transcribe_batch([x.audio for x in batch], rate, **self.search)
            for piece, transcript in zip(batch, transcripts, strict=True):
                for index, word in enumerate(heard_words(transcript.words)):
                    yield dataclasses.replace(
                        word,
                        start=piece.start / rate,
                        end=piece.end / rate,
                        joined=index > 0,
                        starts_turn=bool(piece.speech and piece.speech[0].starts_turn),
                        language=transcript.language,
                    )
            advance((batch[-1].end - done) / rate)
            done = batch[-1].end


def _with_languages(words: Sequence[Heard], segments: Sequence["Segment"]) -> list[Heard]:
    starts = [segment.start for segment in segments[1:]]
    owners = (segments[bisect.bisect(starts, (word.start + word.end) / 2)] for word in words)
    return [dataclasses.replace(word, language=own.language) for word, own in zip(words, owners, strict=True)]


def _hearing(words: list[Heard], boundaries: list[Boundary | None]) -> Hearing:
    for place, (before, word) in enumerate(itertools.pairwise(words), 1):
        if (boundary := boundaries[place]) and (word.starts_turn or word.language != before.language):
            boundaries[place] = boundary._replace(is_change=True)
    return Hearing(words, boundaries)
