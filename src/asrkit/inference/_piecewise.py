"""Aligning with a model that times one piece at a time, by its attention.

A long transcript is first shared out: each piece is transcribed, and takes the text that matches its own.
"""

import itertools
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import numpy as np

from asrkit.decoding import Decoded
from asrkit.inference._backend import AUTO, Backend, Request
from asrkit.inference._languages import LanguageVote
from asrkit.inference._pieces import Piece
from asrkit.inference._search import Search
from asrkit.inference._words import word_spans
from asrkit.text import Tokenizer, fold


def align_piece_by_piece(
    backend: Backend, tokenizer: Tokenizer, pieces: Iterable[Piece], ids: Sequence[int], language: str | None
) -> tuple[Decoded | None, str | None, dict[float, str | None]]:
    """The labels, if they fit; the recording's language, if that is known; and each piece's, by its start."""
    piece_bytes, language, vote = tokenizer.piece_bytes(), language or backend.language, LanguageVote()
    pieces, heard, ballots = list(pieces), [], []
    for piece in pieces if len(pieces) > 1 or language == AUTO else ():
        (found,) = backend.read([Request(piece.own_audio, language)], Search(timestamps="none"), None)
        heard.append([_key(span.text) for span in word_spans([piece_bytes[i] for i in found.best[0].ids])])
        ballots.append((found, piece.speech_seconds(backend.sample_rate)))
    languages = vote.settle(ballots) or [language]

    spans = list(word_spans([piece_bytes[label] for label in ids]))
    places = [0, *(span.first for span in spans[1:]), len(ids)]
    edges = [0, *(places[word] for word in share_out([_key(span.text) for span in spans], heard)), len(ids)]
    labels = Decoded()
    for piece, spoken, (first, last) in zip(pieces, languages, itertools.pairwise(edges), strict=True):
        placed = (
            backend.place(Request(piece.own_audio, spoken), ids[first:last]) if last > first else Decoded()
        )
        if placed is None:
            return None, None, {}
        labels = labels.followed_by(placed, piece.start // backend.frame_samples)
    starts = (piece.start / backend.sample_rate for piece in pieces)
    by_start = {start: spoken for start, spoken in zip(starts, languages, strict=True) if spoken != AUTO}
    return labels, vote.main or (None if language == AUTO else language), by_start


def _key(word: str) -> str:
    return fold(word).strip()


def share_out(written: Sequence[str], heard: Sequence[Sequence[str]]) -> list[int]:
    """For each piece but the first, the place in `written` where its words begin."""
    everything = list(itertools.chain(*heard))
    blocks = SequenceMatcher(None, everything, written, autojunk=False).get_matching_blocks()
    # Between matches, the words that differ are shared in proportion.
    anchors = {0: 0} | {i + step: j + step for i, j, size in blocks for step in (0, size)}
    cuts = list(itertools.accumulate(map(len, heard)))[:-1]
    return np.interp(cuts, list(anchors), list(anchors.values())).round().astype(int).tolist()
