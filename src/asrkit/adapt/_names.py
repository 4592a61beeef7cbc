"""Weights by their names: patterns, and what a name says of a weight's place."""

import difflib
import fnmatch
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from asrkit.errors import ConfigError
from asrkit.models import SpeechModel


def is_matched(name: str, pattern: str) -> bool:
    """Whether `pattern` matches the name, or a part that holds it."""
    part = pattern.rstrip("/")
    return fnmatch.fnmatchcase(name, part) or fnmatch.fnmatchcase(name, f"{part}/*")


def matching(key: str, patterns: Iterable[str], names: Collection[str]) -> set[str]:
    """The names that the patterns of the setting `key` match. A pattern that matches none is an error."""
    found = set()
    for pattern in patterns:
        if not (own := {name for name in names if is_matched(name, pattern)}):
            parts = sorted({"/".join(name.split("/")[:depth]) for name in names for depth in (1, 2)})
            nearest = difflib.get_close_matches(pattern, parts, n=3) or [p for p in parts if "/" not in p]
            raise ConfigError(f"{key}: {pattern!r} matches no weight. Did you mean {' or '.join(nearest)}?")
        found |= own
    return found


def factors(key: str, by_pattern: Mapping[str, float], names: Collection[str]) -> dict[str, float]:
    """Each matched name's factor. The last match counts."""
    return {
        name: factor for pattern, factor in by_pattern.items() for name in matching(key, [pattern], names)
    }


def token_axes(model: SpeechModel) -> dict[str, int]:
    """The weights that have an entry for each token, and the axis that counts the tokens."""
    heads = model.heads.items()
    return {f"{name}/{path}": axis for name, head in heads for path, axis in head.vocabulary_axes().items()}


def describe(names: Iterable[str], everything: Collection[str]) -> str:
    """A set of weights by part, such as "encoder, 2 of 9 weights in ctc"."""
    chosen, totals = (Counter(name.split("/")[0] for name in group) for group in (names, everything))
    parts = [
        p if chosen[p] == n else f"{chosen[p]} of {n} weights in {p}" for p, n in totals.items() if chosen[p]
    ]
    return ", ".join(parts) or "nothing"
