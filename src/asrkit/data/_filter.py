"""Leaving out what cannot be trained on, before training starts. Nothing is ever truncated."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from asrkit.corpora import Problem
from asrkit.data._labels import LabelFormat
from asrkit.data._plan import length_at_speed
from asrkit.data._screening import Rule, in_dev, leave_out, spoiled, unusable
from asrkit.errors import DataError
from asrkit.shards import Shards
from asrkit.text import Tokenizer

_MOST_UNKNOWN = 0.4  # Under half, since the spaces between unknown words are known.

#: (samples, label counts, adjacent repeats, samples again), each `[N]`, to a list of (`[N]` true for those
#: to leave out, reason, fix). Lower limits are to read the first samples, and upper limits the second.
LengthRule = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Sequence[Rule]]


@dataclasses.dataclass(frozen=True)
class Limits:
    min_seconds: float
    max_seconds: float | None
    max_target_length: int | None
    max_skipped_share: float
    length_rule: LengthRule | None
    labelled: bool = True  # False where the objective needs no transcripts.
    joined: bool = False  # Whether a space may come before each utterance's labels.
    screen: bool = True


@dataclasses.dataclass(frozen=True)
class Selection:
    """The utterances to train on. Arrays are `[N]`; `corpora` and `rows` say where each is stored.

    `label_counts` has room for control tokens too. `speeds` is `[speed factors, N]`.
    """

    corpora: np.ndarray
    rows: np.ndarray
    samples: np.ndarray
    label_counts: np.ndarray
    speeds: np.ndarray
    skipped: list[Problem]


def select(
    shards: Sequence[Shards],
    label_format: LabelFormat,
    limits: Limits,
    speed_factors: Sequence[float],
    dev: Sequence[Shards] = (),
) -> Selection:
    """Apply `limits`, and log what they leave out; raise if that is too much."""
    corpora = np.repeat(np.arange(len(shards)), [len(each) for each in shards])
    rows = np.concatenate([np.arange(len(each)) for each in shards])
    samples = np.concatenate([each.samples for each in shards])
    seconds = samples / shards[0].sample_rate
    label_counts, repeats, unknowns = _count_labels(shards, label_format.tokenizer)
    _refuse_mostly_unknown(shards, int(unknowns.sum()), int(label_counts.sum()), label_format.tokenizer)
    languages = itertools.chain.from_iterable(each.languages for each in shards)
    controls = np.fromiter(map(functools.cache(label_format.control_labels), languages), np.int64)
    room = label_counts + controls + int(limits.joined)

    def model_rules(shortest: np.ndarray, longest: np.ndarray) -> Sequence[Rule]:
        return limits.length_rule(shortest, room, repeats, longest) if limits.length_rule else []

    def fits(speed: float) -> np.ndarray:
        lengths = length_at_speed(samples, speed)
        too_long = lengths / shards[0].sample_rate > (limits.max_seconds or np.inf)
        return ~np.any([too_long, *(applies for applies, _, _ in model_rules(lengths, lengths))], axis=0)

    rules, factors = unusable(shards), np.asarray(speed_factors, np.float64)
    if limits.screen:
        rules += [*(spoiled(shards) if limits.labelled else []), in_dev(shards, dev)]
        speeds = _nearest_speeds(factors, np.array([fits(speed) for speed in factors]))
        shortest = longest = length_at_speed(samples, 1)
    else:
        speeds = np.broadcast_to(factors[:, None], (len(factors), len(samples)))
        shortest, longest = length_at_speed(samples, factors.max()), length_at_speed(samples, factors.min())
    rules += [*_setting_rules(seconds, label_counts, limits), *model_rules(shortest, longest)]
    kept, skipped = leave_out(
        shards,
        rules,
        what="training utterances",
        max_share=limits.max_skipped_share,
        label_counts=label_counts,
    )
    return Selection(corpora[kept], rows[kept], samples[kept], room[kept], speeds[:, kept], skipped)


def _nearest_speeds(factors: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """`[S, N]`: each factor where it fits, else the nearest one that does, else the speed as recorded."""
    speeds = np.ones(fits.shape)
    for row, wanted in zip(speeds, factors, strict=True):
        for other in np.argsort(-np.abs(factors - wanted)):
            row[fits[other]] = factors[other]
    return speeds


def _count_labels(shards: Sequence[Shards], tokenizer: Tokenizer) -> np.ndarray:
    """`[3, N]`: each text's labels, adjacent repeats and unknown labels."""
    counts = np.zeros((3, sum(map(len, shards))), np.int64)
    texts, done = itertools.chain.from_iterable(each.texts for each in shards), 0
    while chunk := list(itertools.islice(texts, 4096)):
        for labels in tokenizer.encode_batch(chunk):
            unknowns = 0 if tokenizer.unknown is None else labels.count(tokenizer.unknown)
            counts[:, done] = len(labels), sum(map(operator.eq, labels, labels[1:])), unknowns
            done += 1
    return counts


def _refuse_mostly_unknown(
    shards: Sequence[Shards], unknowns: int, labels: int, tokenizer: Tokenizer
) -> None:
    """Such a run's loss falls nicely, and its model writes nothing."""
    if unknowns < _MOST_UNKNOWN * labels or not unknowns:
        return
    lost = tokenizer.lost_characters(itertools.chain.from_iterable(each.texts for each in shards))
    raise DataError(
        f"{unknowns / labels:.0%} of the training labels are the unknown token: the vocabulary lacks "
        f"{len(lost)} characters of the transcripts, such as {' '.join(x for x, _ in lost.most_common(8))}. "
        "Set tokenizer.kind=characters for a new vocabulary, or tokenizer.add_missing=true to extend it."
    )


def _setting_rules(seconds: np.ndarray, label_counts: np.ndarray, limits: Limits) -> list[Rule]:
    rules = [
        (
            seconds < limits.min_seconds,
            f"shorter than data.min_seconds={limits.min_seconds:g}",
            "lower data.min_seconds",
        ),
    ]
    if limits.max_seconds is not None:
        reason = f"longer than data.max_seconds={limits.max_seconds:g}"
        fix = f"raise data.max_seconds (the longest has {seconds.max(initial=0):.2f} s)"
        rules.append((seconds > limits.max_seconds, reason, fix))
    if limits.max_target_length is not None:
        reason = f"more labels than data.max_target_length={limits.max_target_length}"
        fix = f"raise data.max_target_length (the longest has {label_counts.max(initial=0)} labels)"
        rules.append((label_counts > limits.max_target_length, reason, fix))
    return rules
