"""Holding part of a corpus out, as a dev set that shares no speaker and no sentence with the rest."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from asrkit.errors import DataError
from asrkit.shards import Shards
from asrkit.text import spoken_words

_FEWEST_SPEAKERS = 4  # With fewer, holding one out costs too much of the corpus's variety.
_MOST_OVERSHOOT = 2.0


@dataclasses.dataclass(frozen=True)
class DevSplit:
    """A corpus in two parts.

    Attributes:
        unused: The utterances that are in neither part, because they would link the two.
    """

    train: Shards
    dev: Shards
    shares_speakers: bool
    shares_sentences: bool
    unused: int

    def describe(self) -> str:
        speakers = "no speaker" if not self.shares_speakers else "speakers"
        if not any(self.train.speakers):
            speakers = "perhaps speakers (the corpus names none)"
        sentences = "sentences" if self.shares_sentences else "no sentence"
        unused = f"; {self.unused:,} more are left out to keep it so" if self.unused else ""
        return (
            f"{len(self.dev):,} utterances ({self.dev.seconds / 60:.1f} min) of {self.dev.source} are held "
            f"out as dev. They share {speakers} and {sentences} with the rest{unused}."
        )


def split_dev(shards: Shards, share: float) -> DevSplit:
    """Hold out about `share` of the utterances. It takes no seed, so that all runs on a corpus compare."""
    sentences = list(map(spoken_words, shards.texts))
    speakers, wanted = list(shards.speakers), max(round(share * len(shards)), 1)
    held = _take_groups(speakers, wanted) if len(set(speakers) - {""}) >= _FEWEST_SPEAKERS else None
    if held is None:
        held = _take_groups(sentences, wanted)
    if held is None:
        held = _take_groups(list(shards.ids), wanted)
    if held is None:
        raise DataError(
            f"{shards.source} has {len(shards)} utterance(s), too few to hold some out. Give a dev corpus."
        )

    dev, train = held, ~held
    if unseen := _affordable_sentences(sentences, held):
        is_unseen = np.array([sentence in unseen for sentence in sentences])
        dev, train = held & is_unseen, ~held & ~is_unseen

    def is_shared(keys: Sequence[str]) -> bool:
        in_dev, in_train = ({keys[row] for row in np.flatnonzero(part).tolist()} for part in (dev, train))
        return bool((in_dev & in_train) - {""})

    parts = shards.subset(np.flatnonzero(train)), shards.subset(np.flatnonzero(dev), with_problems=False)
    return DevSplit(*parts, is_shared(speakers), is_shared(sentences), int((~dev & ~train).sum()))


def _shuffled(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode()).digest())


def _take_groups(keys: Sequence[str], wanted: int) -> np.ndarray | None:
    """`[N]`: whole groups of equal keys, with about `wanted` members in all, if there are such."""
    sizes, most = Counter(keys), min(_MOST_OVERSHOOT * wanted, len(keys) / 2)
    taken, count = set(), 0
    for key in _shuffled(sizes.keys() - {""}):
        if count < wanted and count + sizes[key] <= most:
            taken.add(key)
            count += sizes[key]
    return np.array([key in taken for key in keys]) if count >= wanted / 2 else None


def _affordable_sentences(sentences: Sequence[str], held: np.ndarray) -> set[str]:
    """The held sentences that training can do without, if they make up at least half of what is held.

    Training gives up no more utterances for them than are held.
    """
    in_dev = Counter(sentence for sentence, is_held in zip(sentences, held, strict=True) if is_held)
    in_train = Counter(sentences) - in_dev
    chosen, budget = set(), min(int(held.sum()), int((~held).sum()) // 2)
    for sentence in sorted(_shuffled(in_dev.keys() - {""}), key=lambda sentence: in_train[sentence]):
        if in_train[sentence] <= budget:
            chosen.add(sentence)
            budget -= in_train[sentence]
    return chosen if sum(in_dev[sentence] for sentence in chosen) >= held.sum() / 2 else set()
