"""What beam searches share. They rank on the host, where scorers live, and call the network in batches."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from asrkit.decoding._labels import Decoded
from asrkit.text import Scorer, SumScorer

NO_SCORER: Scorer = SumScorer([])

_RESCORED_LABELS = 20  # A label that the network ranks below the beam may still win on its other scores.
MARGIN = 20.0  # No label is tried whose log probability is this far below the best.


def likeliest(
    log_probs: np.ndarray, beam: int, *, rescored: bool, without: int, margin: float = MARGIN
) -> list[list[int]]:
    """For each row of `[N, V]`, the labels that are worth trying."""
    floors = log_probs.max(1, keepdims=True) - margin
    count = min(log_probs.shape[1], 1 + max(beam, _RESCORED_LABELS * rescored))
    labels = np.argpartition(log_probs, -count)[:, -count:]
    worthy = (np.take_along_axis(log_probs, labels, 1) > floors) & (labels != without)
    return [row[keep].tolist() for row, keep in zip(labels, worthy, strict=True)]


def ranked(scored: Iterable[tuple[float, Decoded]]) -> list[Decoded]:
    """The sequences with their scores, the best first."""
    ordered = sorted(scored, key=lambda entry: -entry[0])
    return [dataclasses.replace(labels, score=float(score)) for score, labels in ordered]
