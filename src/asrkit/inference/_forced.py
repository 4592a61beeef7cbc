"""Timing the words of a known transcript."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asrkit._console import log
from asrkit.errors import DataError
from asrkit.inference._backend import Backend
from asrkit.inference._pieces import Piece
from asrkit.inference._transcript import Transcript, Word, join_words, phrases
from asrkit.inference._words import to_words
from asrkit.text import Tokenizer, match_case

_NAMED_WORDS = 5


def force_align(backend: Backend, tokenizer: Tokenizer, pieces: Iterable[Piece], text: str) -> Transcript:
    written = text.split()
    tokenizer = match_case(tokenizer, written)
    spelled = [tokenizer.decode(tokenizer.encode(word)) for word in written]
    if not any(spelled):
        raise DataError(
            "The transcript has no word that the model's vocabulary can spell. Give what was said."
        )
    if lost := [
        word for word, form in zip(written, spelled, strict=True) if not form and any(map(str.isalnum, word))
    ]:
        log.warning(
            "The vocabulary cannot spell %d word(s), such as %s. They get no length; spell them out.",
            len(lost),
            ", ".join(map(repr, lost[:_NAMED_WORDS])),
        )
    ids, samples, size = tokenizer.encode(" ".join(spelled)), 0, backend.frame_samples

    def waveforms() -> Iterator[tuple[np.ndarray, slice]]:
        nonlocal samples
        for piece in pieces:
            first, samples = (piece.start - piece.offset) // size, piece.end
            if piece.last and len(piece.audio):
                yield piece.audio, slice(first, None)
            elif not piece.last:
                # Some front ends give a frame fewer than the samples hold, which would shift all later times.
                spare = min(size, (backend.max_samples or len(piece.audio) + size) - len(piece.audio))
                yield np.pad(piece.audio, (0, spare)), slice(first, (piece.end - piece.offset) // size)

    labels = backend.align(waveforms(), ids)
    seconds = samples / backend.sample_rate
    if labels is None:
        raise DataError(
            f"The transcript's {len(ids):,} tokens do not fit in the {seconds:.1f} s of audio. "
            "Check that the two belong together."
        )
    heard = to_words(labels, tokenizer.piece_bytes(), backend.frame_seconds, 0.0, seconds)
    words = tuple(_as_written(heard, written, spelled))
    return Transcript(join_words(words), seconds, words, tuple(phrases(words)))


def _as_written(heard: Sequence[Word], written: Sequence[str], spelled: Sequence[str]) -> Iterator[Word]:
    """Give each word back its case and punctuation. The model may know it as no word, or as several."""
    remaining, time = iter(heard), heard[0].start
    for word, form in zip(written, spelled, strict=True):
        parts: list[Word] = []
        while len(join_words(parts)) < len(form) and (part := next(remaining, None)):
            parts.append(part)
        if not parts:
            yield Word(word, time, time, 0.0)
            continue
        time = parts[-1].end
        if any(part.attached for part in parts):
            yield from parts
        else:
            yield dataclasses.replace(
                parts[0], text=word, end=time, confidence=min(p.confidence for p in parts)
            )
