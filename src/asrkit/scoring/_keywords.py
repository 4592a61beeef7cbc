"""Recall and precision for the terms that matter most to a user."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from asrkit.errors import ConfigError
from asrkit.scoring._score import Hypothesis, align, units
from asrkit.text import is_unspaced

_Spellings = Mapping[str, list[tuple[str, list[str]]]]  # By its first unit: each term, and its units.


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeywordScore:
    """How often a term was `said`, how often it was `written`, and how often both at one place: `right`."""

    said: int
    written: int
    right: int

    @property
    def recall(self) -> float | None:
        """None if it was never said."""
        return self.right / self.said if self.said else None

    @property
    def precision(self) -> float | None:
        """None if it was never written."""
        return self.right / self.written if self.written else None

    def as_dict(self) -> dict[str, Any]:
        return {"recall": self.recall, "precision": self.precision, **dataclasses.asdict(self)}


def check_keywords(terms: Sequence[str], normalizer: str = "default") -> None:
    if not terms:
        raise ConfigError("There are no keywords. Give a term on each line.")
    for term in terms:
        if not units(term, normalizer, None).split():
            raise ConfigError(
                f"Nothing of the keyword {term!r} is scored. Remove it, or use the normalizer none."
            )


def score_keywords(
    hypotheses: Iterable[Hypothesis], terms: Iterable[str], *, normalizer: str = "default"
) -> dict[str, KeywordScore]:
    """A term is whole words, one or several, or any characters of a script that has no spaces."""
    hypotheses, terms = list(hypotheses), list(dict.fromkeys(terms))
    check_keywords(terms, normalizer)
    counts: dict[str, Counter[str]] = {term: Counter() for term in terms}
    # Beside such a script, even a term in Latin letters has no space around it.
    has_unspaced = any(map(is_unspaced, set().union(*(each.reference for each in hypotheses))))
    spellings: dict[str | None, _Spellings] = {}
    for each in align(hypotheses, normalizer, split_unspaced=has_unspaced):
        language = each.hypothesis.language
        if language not in spellings:
            spellings[language] = _spellings(terms, normalizer, language, has_unspaced)
        said = set(_occurrences([pair.said for pair in each.pairs], spellings[language]))
        written = set(_occurrences([pair.written for pair in each.pairs], spellings[language]))
        for name, found in ("said", said), ("written", written), ("right", said & written):
            for term, _ in found:
                counts[term][name] += 1
    return {
        term: KeywordScore(said=own["said"], written=own["written"], right=own["right"])
        for term, own in counts.items()
    }


def _spellings(
    terms: Sequence[str], normalizer: str, language: str | None, split_unspaced: bool
) -> _Spellings:
    by_start = defaultdict(list)
    for term in terms:
        if spelled := units(term, normalizer, language, split_unspaced=split_unspaced).split():
            by_start[spelled[0]].append((term, spelled))
    return by_start


def _occurrences(side: Sequence[str], spellings: _Spellings) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each term on one side of an alignment, with the columns that it fills."""
    columns = [column for column, word in enumerate(side) if word]
    words = [side[column] for column in columns]
    for start, word in enumerate(words):
        for term, spelled in spellings.get(word, ()):
            if words[start : start + len(spelled)] == spelled:
                yield term, tuple(columns[start : start + len(spelled)])


def keyword_rows(keywords: Mapping[str, KeywordScore]) -> list[list[str]]:
    """A table to show, with its header first."""
    rows = [["keyword", "said", "written", "recall", "precision"]]
    for term, found in keywords.items():
        shares = ("-" if share is None else f"{share:.0%}" for share in (found.recall, found.precision))
        rows.append([term, f"{found.said:,}", f"{found.written:,}", *shares])
    return rows
