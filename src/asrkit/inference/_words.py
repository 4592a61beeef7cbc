"""From labels to words, with their times and confidences."""

import codecs
import dataclasses
import math
import unicodedata
from collections.abc import Iterator, Sequence

from asrkit.decoding import Decoded
from asrkit.inference._segments import Word
from asrkit.inference._times import with_lengths
from asrkit.text import is_unspaced

# A head marks where a token begins. Speech runs at about this rate, which gives the last token its length.
_SECONDS_PER_BYTE = 0.08


@dataclasses.dataclass
class _Span:
    text: str
    first: int
    last: int
    attached: bool


def word_spans(surfaces: Sequence[bytes]) -> Iterator[_Span]:
    """Each word, with the places of its first and last tokens. A character's bytes may lie in several."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    word, first = None, 0
    for place, surface in enumerate(surfaces):
        first = first if decoder.getstate()[0] else place
        for letter in decoder.decode(surface, final=place == len(surfaces) - 1):
            if letter.isspace():
                yield from [word] if word else []
                word = None
            elif word is None:
                word = _Span(letter, first, place, attached=False)
            elif first > word.last and _begins_unspaced_word(word.text[-1], letter):
                yield word
                word = _Span(letter, first, place, attached=True)
            else:
                word.text, word.last = word.text + letter, place
            first = place
    yield from [word] if word else []


def _begins_unspaced_word(before: str, letter: str) -> bool:
    return unicodedata.category(letter)[0] in "LN" and (is_unspaced(letter) or is_unspaced(before))


def to_words(
    labels: Decoded, piece_bytes: Sequence[bytes], frame_seconds: float, start: float, end: float
) -> list[Word]:
    """The words of `labels`, which were heard from `start` to `end`. Each has a length, and none overlap."""
    surfaces = [piece_bytes[label] for label in labels.ids]
    words, limit = [], end
    for span, word in reversed(list(_untimed(labels, surfaces))):
        if labels.frames is None:
            words.append(word)
            continue
        begins, last = (start + labels.frames[place] * frame_seconds for place in (span.first, span.last))
        ends = min(limit, last + max(frame_seconds, _SECONDS_PER_BYTE * len(surfaces[span.last].strip())))
        if labels.ends is not None:
            ends = min(limit, start + labels.ends[span.last] * frame_seconds)
        limit = min(limit, begins)
        words.append(dataclasses.replace(word, start=round(limit, 3), end=round(ends, 3)))
    return with_lengths(words[::-1], start, end)


def to_segment_words(
    labels: Decoded, piece_bytes: Sequence[bytes], frame_seconds: float, start: float
) -> list[Word]:
    """The words of `labels`, whose frames are those of their segments. So are the words' times."""
    words = []
    for span, word in _untimed(labels, [piece_bytes[label] for label in labels.ids]):
        assert labels.frames is not None and labels.ends is not None
        begins, ends = (start + frames[span.first] * frame_seconds for frames in (labels.frames, labels.ends))
        words.append(dataclasses.replace(word, start=begins, end=ends))
    return words


def _untimed(labels: Decoded, surfaces: Sequence[bytes]) -> Iterator[tuple[_Span, Word]]:
    taken = 0  # Each token goes to one word: a space to the next, and one that two share to the first.
    for span in word_spans(surfaces):
        confidence = math.exp(min(labels.log_probs[span.first : span.last + 1]))
        own, taken = slice(taken, span.last + 1), span.last + 1
        tokens, log_probs = labels.ids[own], labels.log_probs[own]
        yield span, Word(span.text, None, None, confidence, span.attached, False, tokens, log_probs)
