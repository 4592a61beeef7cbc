"""Finding a language model's weight and word bonus on a dev set."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from asrkit._console import log, quietly
from asrkit.corpora import Corpus, read_corpus
from asrkit.errors import ConfigError
from asrkit.inference._encodings import encoding_once
from asrkit.inference._evaluation import Evaluation, evaluate
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._search import Search
from asrkit.scoring import Score
from asrkit.text import NGramModel, error_unit

_WEIGHTS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0)
_BONUSES = (-8.0, -6.0, -4.0, -3.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0)
_SCAN_STRIDE = 3
# More weight makes each word dearer, which more bonus offsets. So the valleys run along that diagonal.
_DIRECTIONS = (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)


@dataclass(frozen=True, kw_only=True)
class LmTuning:
    """The best `lm_weight` and `word_bonus` that were found. Both are 0 if the language model only harms.

    Attributes:
        evaluation: The result with them. It flatters them a little, since they were chosen on that corpus.
        without_lm: The score of the same beam search with no language model.
    """

    lm_weight: float
    word_bonus: float
    evaluation: Evaluation
    without_lm: Score


def tune_lm(
    recognizer: Recognizer,
    corpus: Corpus | str | os.PathLike[str],
    lm: NGramModel | str | os.PathLike[str],
    *,
    normalizer: str = "default",
    hedge: bool = False,
    **options: Any,
) -> LmTuning:
    """Search for the `lm_weight` and `word_bonus` with the fewest errors on a dev `corpus`.

    The encoder runs once, and the beam search some 25 times. `options` are the other ones of `evaluate`.

    Args:
        hedge: Take the middle of the pairs that the corpus cannot tell apart, and not the one that happens to
            lead. It scores a little worse there, and is a safer guess for other speech.
    """
    if given := sorted({"lm_weight", "word_bonus"} & options.keys()):
        raise ConfigError(f"tune_lm finds {given[0]} itself. Leave it out.")
    corpus = corpus if isinstance(corpus, Corpus) else read_corpus(corpus)
    lm = lm if isinstance(lm, NGramModel) else NGramModel(lm)
    scores: dict[tuple[float, float], Score] = {}

    with encoding_once(recognizer) as twin:
        run = functools.partial(evaluate, twin, corpus, lm=lm, normalizer=normalizer, **options)

        @functools.cache
        def errors(weight: float, bonus: float) -> tuple[float, float]:
            """The rate that suits the script, and then the other, which settles ties."""
            with quietly():
                result = run(lm_weight=weight, word_bonus=bonus)
            score = scores[weight, bonus] = result.score
            rates = f"WER {score.wer:.2%}, CER {score.cer:.2%}"
            log.info("Weight %g, word bonus %g: %s", weight, bonus, rates)
            by_words = error_unit(each.reference for each in result.hypotheses) == "wer"
            return (score.wer, score.cer) if by_words else (score.cer, score.wer)

        best, without = best_weights(errors), (0.0, 0.0)
        if hedge:
            middle = middle_weights(scores)  # Before `without` is among them.
            best = middle if errors(*middle) < errors(*without) else best
        weight, bonus = min(best, without, key=lambda pair: errors(*pair))
        evaluation = run(lm_weight=weight, word_bonus=bonus)
    return LmTuning(lm_weight=weight, word_bonus=bonus, evaluation=evaluation, without_lm=scores[0.0, 0.0])


def best_weights(errors: Callable[[float, float], tuple[float, ...]]) -> tuple[float, float]:
    """The weight and bonus at which a pattern search ends. It leaves the defaults only for fewer `errors`."""

    def cost(place: tuple[int, int]) -> tuple[float, ...]:
        return errors(_WEIGHTS[place[0]], _BONUSES[place[1]])

    row, column = _nearest(_WEIGHTS, Search.lm_weight), _nearest(_BONUSES, Search.word_bonus)
    # Error rates have plateaus, on which a local search would not move. So first scan the weights.
    rows = range(row % _SCAN_STRIDE, len(_WEIGHTS), _SCAN_STRIDE)
    best = min([(row, column), *((each, column) for each in rows)], key=cost)
    for stride in 2, 1:
        while (better := min([best, *_neighbours(best, stride)], key=cost)) != best:
            best = better
    return _WEIGHTS[best[0]], _BONUSES[best[1]]


def middle_weights(scores: Mapping[tuple[float, float], Score]) -> tuple[float, float]:
    """The middle of the pairs that are within a standard error of the best, by WER and CER together."""
    best = min(scores.values(), key=_both_rates)
    wrong_words = best.substitutions + best.deletions + best.insertions
    limit = _both_rates(best) * (1 + 1 / math.sqrt(max(wrong_words, 1)))
    weights, bonuses = zip(*(pair for pair, x in scores.items() if _both_rates(x) <= limit), strict=True)
    weight, bonus = math.sqrt(min(weights) * max(weights)), (min(bonuses) + max(bonuses)) / 2
    return _WEIGHTS[_nearest(_WEIGHTS, weight)], _BONUSES[_nearest(_BONUSES, bonus)]


def _both_rates(score: Score) -> float:
    return score.wer * score.cer


def _nearest(values: tuple[float, ...], wanted: float) -> int:
    return min(range(len(values)), key=lambda index: abs(values[index] - wanted))


def _neighbours(place: tuple[int, int], stride: int) -> list[tuple[int, int]]:
    around = ((place[0] + stride * down, place[1] + stride * across) for down, across in _DIRECTIONS)
    return [
        (row, column) for row, column in around if 0 <= row < len(_WEIGHTS) and 0 <= column < len(_BONUSES)
    ]
