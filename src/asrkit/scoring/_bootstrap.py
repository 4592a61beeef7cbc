"""How far an error rate can be trusted: the bootstrap over utterances (Bisani and Ney 2004)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from asrkit.errors import DataError
from asrkit.scoring._score import Alignment, Hypothesis, Metric, Score, align, metric_for, total

_ROUNDS, _RESAMPLES_PER_ROUND = 10, 1000
_SIGNIFICANCE = 0.05


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two systems on the same utterances.

    Attributes:
        metric: "wer", or "cer" for a script without spaces.
        difference: `b`'s rate minus `a`'s, so below zero when `b` is better.
        interval: the 95% interval of that difference.
        p_value: two-sided, for the hypothesis that the systems are equally good.
        significant: whether `p_value` is below 0.05.
    """

    a: Score
    b: Score
    metric: Metric
    difference: float
    interval: tuple[float, float]
    p_value: float
    significant: bool

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def _resampled_rates(errors: Sequence[int], words: Sequence[int]) -> np.ndarray:
    if not words:
        raise DataError("There are no utterances to resample.")
    # Utterances with equal counts are drawn as one kind, so the cost hardly grows with the corpus.
    kinds, members = np.unique(np.column_stack([errors, words]), axis=0, return_counts=True)
    rng, shares = np.random.default_rng(0), members / len(words)
    rounds = [rng.multinomial(len(words), shares, _RESAMPLES_PER_ROUND) @ kinds for _ in range(_ROUNDS)]
    drawn_errors, drawn_words = np.concatenate(rounds).T
    return drawn_errors / np.maximum(drawn_words, 1)


def _central(rates: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(rates, [_SIGNIFICANCE / 2, 1 - _SIGNIFICANCE / 2])
    return float(low), float(high)


def interval(alignments: Sequence[Alignment], metric: str) -> tuple[float, float]:
    counts = [each.counts(metric) for each in alignments]
    return _central(_resampled_rates([errors for errors, _ in counts], [size for _, size in counts]))


def error_interval(
    hypotheses: Iterable[Hypothesis], *, metric: Metric | None = None, normalizer: str = "default"
) -> tuple[float, float]:
    """The 95% interval of an error rate, from 10,000 seeded resamples of the utterances.

    Args:
        metric: By default, the one that suits the references' script.
    """
    hypotheses = list(hypotheses)
    return interval(align(hypotheses, normalizer), metric or metric_for(hypotheses))


def wer_interval(hypotheses: Iterable[Hypothesis], *, normalizer: str = "default") -> tuple[float, float]:
    """The `error_interval` of the WER, whatever the script."""
    return error_interval(hypotheses, metric="wer", normalizer=normalizer)


def difference_interval(a: Sequence[Hypothesis], b: Sequence[Hypothesis], metric: str) -> tuple[float, float]:
    """The paired 95% interval of `b`'s "wer" or "cer" minus `a`'s."""
    return compare(a, b, metric="wer" if metric == "wer" else "cer").interval


def _in_order_of(a: list[Hypothesis], b: list[Hypothesis]) -> list[Hypothesis]:
    ids_a, ids_b = [each.id for each in a], [each.id for each in b]
    if ids_a == ids_b:
        return b
    for name, own, other in ("first", ids_a, ids_b), ("second", ids_b, ids_a):
        if alone := sorted({*own} - {*other}):
            raise DataError(
                f"{len(alone)} utterance(s), such as {alone[0]!r}, are only in the {name} set of hypotheses. "
                "Evaluate both models on the same corpus."
            )
        ((commonest, count),) = Counter(own).most_common(1) or [("", 0)]
        if count > 1:
            raise DataError(
                f"The id {commonest!r} occurs {count} times in the {name} set of hypotheses, so the two "
                "sets cannot be paired. Make the ids unique, or put both sets in the same order."
            )
    by_id = dict(zip(ids_b, b, strict=True))
    return [by_id[name] for name in ids_a]


def compare(
    a: Iterable[Hypothesis],
    b: Iterable[Hypothesis],
    *,
    metric: Metric | None = None,
    normalizer: str = "default",
) -> Comparison:
    """Whether two systems differ by more than chance: a paired bootstrap, matching utterances by id.

    Args:
        metric: By default, the one that suits the references' script.
    """
    a = list(a)
    metric = metric or metric_for(a)
    b = _in_order_of(a, list(b))
    # Both sides are normalised alike, even if only one knows the language.
    languages = [one.language or other.language for one, other in zip(a, b, strict=True)]
    first, second = (
        align(
            (replace(each, language=language) for each, language in zip(side, languages, strict=True)),
            normalizer,
        )
        for side in (a, b)
    )
    changes = []
    for one, other in zip(first, second, strict=True):
        if [pair.said for pair in one.pairs if pair.said] != [pair.said for pair in other.pairs if pair.said]:
            raise DataError(
                f"The two references of {one.hypothesis.id!r} differ: {one.hypothesis.reference!r} and "
                f"{other.hypothesis.reference!r}. Evaluate both models on the same corpus."
            )
        changes.append(other.counts(metric)[0] - one.counts(metric)[0])

    differences = _resampled_rates(changes, [each.counts(metric)[1] for each in first])
    tail = min(np.sum(differences <= 0), np.sum(differences >= 0))
    # The bootstrap is overconfident when few utterances differ: no paired test can give less than this.
    sign_test_floor = 0.5 ** (int(np.count_nonzero(changes)) - 1)
    p_value = min(1.0, max(2 * (int(tail) + 1) / (len(differences) + 1), sign_test_floor))
    score_a, score_b = total(first), total(second)
    return Comparison(
        a=score_a,
        b=score_b,
        metric=metric,
        difference=getattr(score_b, metric) - getattr(score_a, metric),
        interval=_central(differences),
        p_value=p_value,
        significant=p_value < _SIGNIFICANCE,
    )
