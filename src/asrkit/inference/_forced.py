"""Timing the words of a known transcript."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from asrkit._console import log
from asrkit.decoding import Decoded
from asrkit.errors import DataError
from asrkit.inference._backend import Backend
from asrkit.inference._joining import Reading, segments_of
from asrkit.inference._pauses import audible
from asrkit.inference._pieces import Piece
from asrkit.inference._piecewise import align_piece_by_piece
from asrkit.inference._segments import Word, join_words
from asrkit.inference._speech import Speech
from asrkit.inference._times import in_speech, with_turns
from asrkit.inference._transcript import Transcript
from asrkit.inference._words import to_words
from asrkit.text import Tokenizer, fold, is_unspaced, match_case

_NAMED_WORDS = 5


def force_align(
    backend: Backend, tokenizer: Tokenizer, pieces: Iterable[Piece], text: str, language: str | None = None
) -> Transcript:
    written = text.split()
    if backend.times_by_attention:  # Such a decoder has seldom read whole sentences in capitals.
        read = text.lower().split() if text.isupper() else written
    else:
        read, tokenizer = written, match_case(tokenizer, written)
    spelled = [tokenizer.decode(tokenizer.encode(word)) for word in read]
    if not any(spelled):
        raise DataError(
            "The transcript has no word that the model's vocabulary can spell. Give what was said."
        )
    ids = tokenizer.encode(" ".join(spelled))
    speech: list[Speech] = []
    samples, has_detector = 0, False

    def with_audio() -> Iterator[Piece]:
        nonlocal samples, has_detector
        for piece in pieces:
            samples, has_detector = piece.end, piece.speech is not None
            speech.extend(_own_speech(piece, backend))
            if len(piece.audio):
                yield piece

    remaining = with_audio()
    if (first := next(remaining, None)) is None:
        cause = "The voice detector hears no speech" if has_detector else "There is no sound"
        raise DataError(
            f"{cause} in the {samples / backend.sample_rate:.1f} s of audio. Check that it is the right "
            f"recording, channel and track{', or give --vad off' if has_detector else ''}."
        )
    spoken = itertools.chain([first], remaining)
    languages: dict[float, str | None] = {}
    if backend.times_by_attention:
        labels, language, languages = align_piece_by_piece(backend, tokenizer, spoken, ids, language)
    else:
        labels = _align_frames(backend, spoken, ids)
    seconds = samples / backend.sample_rate
    if labels is None:
        raise DataError(
            f"The transcript's {len(ids):,} tokens do not fit in the {seconds:.1f} s of audio. "
            "Check that the two belong together."
        )
    heard = to_words(labels, tokenizer.piece_bytes(), backend.frame_seconds, 0.0, seconds)
    words = list(_as_written(heard, written, spelled))
    if lost := [
        word.text
        for word in words
        if word.start == word.end and not word.confidence and any(map(str.isalnum, word.text))
    ]:
        log.warning(
            "The vocabulary cannot spell %d word(s), such as %s. Their times are a guess; spell them out.",
            len(lost),
            ", ".join(map(repr, lost[:_NAMED_WORDS])),
        )
    words = with_turns(in_speech(words, speech, 0.0, seconds), speech)

    def language_at(time: float) -> str | None:
        return next((code for start, code in reversed(languages.items()) if start <= time), language)

    segments = tuple(
        segment
        for code, run in itertools.groupby(words, lambda word: language_at(word.start or 0.0))
        for segment in segments_of(Reading(list(run), language=code), 0.0, seconds)
    )
    return Transcript(join_words(words), seconds, tuple(words), segments, language=language)


def _own_speech(piece: Piece, backend: Backend) -> Sequence[Speech]:
    if piece.speech is None and backend.times_by_attention:
        return audible(piece.own_audio, backend.sample_rate, piece.start)
    return piece.speech or ()


def _align_frames(backend: Backend, pieces: Iterable[Piece], ids: Sequence[int]) -> Decoded | None:
    """The labels, if they fit. The network is shown no frame between the pieces."""
    size, frames = backend.frame_samples, []

    def waveforms() -> Iterator[tuple[np.ndarray, slice]]:
        for piece in pieces:
            first = (piece.start - piece.offset) // size
            frames.append(np.arange(piece.start // size, piece.end // size + 2 * piece.last))
            if piece.last:
                yield piece.audio, slice(first, None)
            else:
                # Some front ends give a frame fewer than the samples hold, which would shift all later times.
                spare = min(size, (backend.max_samples or len(piece.audio) + size) - len(piece.audio))
                yield np.pad(piece.audio, (0, spare)), slice(first, (piece.end - piece.offset) // size)

    labels = backend.align(waveforms(), ids)
    if labels is None or labels.frames is None:
        return labels
    in_recording = np.concatenate(frames).take(labels.frames, mode="clip")
    return dataclasses.replace(labels, frames=tuple(in_recording.tolist()))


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
        if any(map(is_unspaced, word)):
            yield from _unspaced_as_written(parts, word)
        else:
            confidence = min(part.confidence for part in parts)
            yield dataclasses.replace(
                parts[0],
                text=word,
                end=parts[-1].end,
                confidence=confidence,
                tokens=tuple(token for part in parts for token in part.tokens),
                log_probs=tuple(each for part in parts for each in part.log_probs),
            )
        time = parts[-1].end


def _unspaced_as_written(parts: Sequence[Word], written: str) -> list[Word]:
    """Share out every character of `written` among the tokens that were heard for it.

    Punctuation joins its neighbour. Letters and digits that no token spells become words of no length.
    """
    part_of_letter = [index for index, part in enumerate(parts) for _ in part.text]
    heard = [fold(letter) for part in parts for letter in part.text]
    owners: list[int | None] = [None] * len(written)
    matcher = SequenceMatcher(None, list(map(fold, written)), heard, autojunk=False)
    for kind, start, end, first, last in matcher.get_opcodes():
        # What the normaliser has replaced, as 3 by 三, is timed by its replacement.
        for place in range(start, end) if kind in ("equal", "replace") else ():
            owners[place] = part_of_letter[first + (place - start) * (last - first) // (end - start)]

    words: list[Word] = []
    opening, time = "", parts[0].start
    previous: int | None = -1
    for place, (letter, owner) in enumerate(zip(written, owners, strict=True)):
        is_sign = owner is None and not letter.isalnum()
        if is_sign and (opening or not words or unicodedata.category(letter) in ("Ps", "Pi")):
            opening += letter
            continue
        inside_part = owner is None and previous is not None and previous in owners[place:]
        if is_sign or inside_part or owner == previous:
            words[-1] = dataclasses.replace(words[-1], text=words[-1].text + opening + letter)
        else:
            timed = Word("", time, time, 0.0) if owner is None else parts[owner]
            words.append(dataclasses.replace(timed, text=opening + letter, attached=bool(words)))
            time, previous = timed.end, owner
        opening = ""
    words[-1] = dataclasses.replace(words[-1], text=words[-1].text + opening)
    return words
