"""Error rates for the parts of a corpus: by speaker, by language, by length, or by anything else."""

import dataclasses
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from asrkit.scoring._bootstrap import interval
from asrkit.scoring._score import Alignment, Hypothesis, Metric, Score, align, metric_for, total

UNKNOWN = "(unknown)"
_EDGES = (0, 2, 4, 8, 12, 16, 30)
LENGTHS = (*map("{} to {} s".format, _EDGES, _EDGES[1:]), f"{_EDGES[-1]} s up")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupScore:
    """One group's `score`, and the 95% `interval` of the `metric` that suits its script."""

    score: Score
    metric: Metric
    interval: tuple[float, float]

    @property
    def rate(self) -> float:
        return getattr(self.score, self.metric)

    def as_dict(self) -> dict[str, Any]:
        return self.score.as_dict() | {"metric": self.metric, "interval": self.interval}


def length_of(hypothesis: Hypothesis) -> str:
    """One of `LENGTHS`, or "" if it is not known."""
    return "" if hypothesis.seconds is None else LENGTHS[bisect_right(_EDGES, hypothesis.seconds) - 1]


def grouped(alignments: Iterable[Alignment], key: Callable[[Hypothesis], str]) -> dict[str, list[Alignment]]:
    groups = defaultdict(list)
    for each in alignments:
        groups[key(each.hypothesis) or UNKNOWN].append(each)
    return groups


def score_by(
    hypotheses: Iterable[Hypothesis], key: Callable[[Hypothesis], str], *, normalizer: str = "default"
) -> Mapping[str, GroupScore]:
    """A score for each value that `key` gives, worst first. Lengths come in their own order."""
    groups = grouped(align(hypotheses, normalizer), key)
    scores = {name: _group_score(group) for name, group in groups.items()}
    if scores.keys() <= set(LENGTHS):
        return {name: scores[name] for name in LENGTHS if name in scores}
    return dict(sorted(scores.items(), key=lambda item: (-item[1].rate, item[0])))


def _group_score(group: Sequence[Alignment]) -> GroupScore:
    metric = metric_for(each.hypothesis for each in group)
    return GroupScore(score=total(group), metric=metric, interval=interval(group, metric))


def group_rows(name: str, groups: Mapping[str, GroupScore]) -> list[list[str]]:
    """A table to show, with its header first."""
    rows = [[name, "utterances", "words", "error rate", "95% interval"]]
    for value, group in groups.items():
        low, high = group.interval
        spread = f"{low:.1%} to {high:.1%}" if group.score.utterances > 1 else "-"
        counts = f"{group.score.utterances:,}", f"{group.score.words:,}"
        rows.append([value, *counts, f"{group.metric.upper()} {group.rate:.2%}", spread])
    return rows
