"""Adding merges to the BPE `model` of a tokenizer.json, so that each of some spellings becomes one token."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from asrkit.errors import ConfigError

Merge = tuple[str, str]

_PLAIN_WORD = re.compile("Ġ?[A-Za-z]{4,}")  # Ġ is a space. No model suppresses such a token.


def with_merges(model: Mapping[str, Any], spellings: Sequence[Sequence[str]]) -> dict[str, Any]:
    """New tokens, and parts that the vocabulary lacks, get the ids after its last."""
    added, vocab = _new_merges(spellings), dict(model["vocab"])
    ids = itertools.count(max(vocab.values()) + 1)
    for token in [*itertools.chain(*spellings), *map("".join, added)]:
        if token not in vocab:
            vocab[token] = next(ids)
    return {**model, "vocab": vocab, "merges": [*map(_as_pair, model["merges"]), *added]}


def with_merges_in_place(model: Mapping[str, Any], spellings: Sequence[Sequence[str]]) -> dict[str, Any]:
    """New tokens take the ids of the rarest words of a byte-level vocabulary."""
    merges, added = list(map(_as_pair, model["merges"])), _new_merges(spellings)
    vocab = dict(model["vocab"])
    new = [token for token in dict.fromkeys(map("".join, added)) if token not in vocab]
    spared = list(itertools.islice(_spare_tokens(merges, " ".join(map("".join, spellings))), len(new)))
    if len(spared) < len(new):
        raise ConfigError(
            f"The additions take {len(new):,} tokens, and the vocabulary can spare {len(spared):,}. "
            "Add fewer, or set tokenizer.kind for a new vocabulary."
        )
    for old, token in zip(spared, new, strict=True):
        vocab[token] = vocab.pop(old)
    kept = [merge for merge in merges if "".join(merge) in vocab]
    return {**model, "vocab": vocab, "merges": [" ".join(merge) for merge in kept + added]}


def _new_merges(spellings: Sequence[Sequence[str]]) -> list[Merge]:
    added: list[Merge] = []
    for spelling in spellings:
        parts = _merged(list(spelling), added)
        added += [("".join(parts[:count]), parts[count]) for count in range(1, len(parts))]
    return added


def _as_pair(merge: str | Sequence[str]) -> Merge:
    left, right = merge.split(" ") if isinstance(merge, str) else merge
    return left, right


def _merged(parts: list[str], merges: Sequence[Merge]) -> list[str]:
    """`parts` after BPE with `merges`, of which the earliest that applies goes first."""
    while applicable := set(itertools.pairwise(parts)).intersection(merges):
        first = min(applicable, key=merges.index)
        place = list(itertools.pairwise(parts)).index(first)
        parts[place : place + 2] = ["".join(first)]
    return parts


def _spare_tokens(merges: Sequence[Merge], needed_in: str) -> Iterator[str]:
    """Words that no other token is made of, from the rarest on. Their parts still spell them."""
    uses = Counter(part for merge in merges for part in merge)
    for token in dict.fromkeys(map("".join, reversed(merges))):
        if not uses[token] and _PLAIN_WORD.fullmatch(token) and token not in needed_in:
            yield token
