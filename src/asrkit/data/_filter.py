"""Leaving out what cannot be trained on, before training starts. Nothing is ever truncated."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from asrkit._console import log
from asrkit.audio import HUGE_PEAK
from asrkit.corpora import Problem
from asrkit.data._labels import LabelFormat
from asrkit.data._plan import length_at_speed
from asrkit.errors import DataError
from asrkit.shards import Shards
from asrkit.text import Tokenizer

_MOST_UNKNOWN = 0.4  # Under half, since the spaces between unknown words are known.
_LOUDEST_PEAK = 1.5  # Lossy decoders overshoot a little.

#: (samples at the fastest speed, label counts, adjacent repeats, samples at the slowest speed), each `[N]`,
#: to a list of (`[N]` true for those to leave out, reason, fix).
LengthRule = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Sequence[tuple[np.ndarray, str, str]]]


class TooMuchSkippedError(DataError):
    """More would be left out than is allowed. `skipped` lists it all."""

    def __init__(self, message: str, skipped: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.skipped = list(skipped)


@dataclasses.dataclass(frozen=True)
class Limits:
    min_seconds: float
    max_seconds: float | None
    max_target_length: int | None
    max_skipped_share: float
    length_rule: LengthRule | None
    labelled: bool = True  # False where the objective needs no transcripts.
    joined: bool = False  # Whether a space may come before each utterance's labels.


@dataclasses.dataclass(frozen=True)
class Selection:
    """The utterances to train on. Arrays are `[N]`; `corpora` and `rows` say where each is stored.

    `label_counts` has room for control tokens too.
    """

    corpora: np.ndarray
    rows: np.ndarray
    samples: np.ndarray
    label_counts: np.ndarray
    skipped: list[Problem]


def select(
    shards: Sequence[Shards], label_format: LabelFormat, limits: Limits, speed_factors: Sequence[float]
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

    rules = _setting_rules(seconds, label_counts, limits)
    peaks = 32767 * np.concatenate([each.gains for each in shards]).astype(np.float64)
    reason = f"with samples beyond ±{HUGE_PEAK:.0e}, which overflow the features"
    rules.insert(0, (~(peaks <= HUGE_PEAK), reason, "scale their audio to within ±1"))
    if limits.length_rule is not None:
        fastest, slowest = (length_at_speed(samples, pick(speed_factors)) for pick in (max, min))
        rules += limits.length_rule(fastest, room, repeats, slowest)

    skipped = [problem for each in shards for problem in each.problems]
    causes = []
    if skipped:
        example = f"unreadable, such as {skipped[0].id}: {skipped[0].reason.rstrip('.')}"
        causes.append((len(skipped), example, "fix or remove those entries"))
    kept = np.ones(len(samples), bool)
    for applies, reason, fix in rules:
        dropped = np.flatnonzero(kept & applies)
        kept[dropped] = False
        for index in dropped:
            details = f"{reason} ({seconds[index]:.2f} s, {label_counts[index]} labels)"
            skipped.append(Problem(shards[corpora[index]].ids[rows[index]], details))
        if len(dropped):
            causes.append((len(dropped), reason, fix))

    _report(shards, int(kept.sum()), skipped, causes, limits.max_skipped_share)

    doubts = [(peaks > _LOUDEST_PEAK, "samples far beyond ±1", "Scale their audio to within ±1")]
    if limits.labelled:
        advice = "The model learns to write nothing for them, which is right only where nothing is said"
        doubts.append((label_counts == 0, "an empty transcript", advice))
    for applies, fault, advice in doubts:
        if len(found := np.flatnonzero(kept & applies)):
            amount = f"{len(found):,} of {kept.sum():,} training utterances ({len(found) / kept.sum():.1%})"
            example = shards[corpora[found[0]]].ids[rows[found[0]]]
            log.warning("%s have %s, such as %r. %s.", amount, fault, example, advice)
    return Selection(corpora[kept], rows[kept], samples[kept], room[kept], skipped)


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


def _setting_rules(
    seconds: np.ndarray, label_counts: np.ndarray, limits: Limits
) -> list[tuple[np.ndarray, str, str]]:
    rules = [
        (seconds == 0, "empty audio", "fix or remove those entries"),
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


def _report(
    shards: Sequence[Shards],
    kept: int,
    skipped: list[Problem],
    causes: list[tuple[int, str, str]],
    max_share: float,
) -> None:
    sources, total = ", ".join(each.source for each in shards), kept + len(skipped)
    if not total:
        raise TooMuchSkippedError(f"{sources}: there is no utterance to train on. Check data.train.")
    if not skipped:
        return
    causes = sorted(causes, reverse=True)
    amount = f"{len(skipped):,} of {total:,} training utterances ({len(skipped) / total:.1%})"
    if kept and len(skipped) / total <= max_share:
        log.warning("Left out %s: %s.", amount, "; ".join(f"{n:,} {reason}" for n, reason, _ in causes))
        return
    lines = [f"{sources}: {amount} would be left out."]
    lines += [f"  {count:,} {reason}. To keep them: {fix.rstrip('.')}." for count, reason, fix in causes]
    if kept:
        lines.append(f"To train without them, raise data.max_skipped_share (now {max_share:g}).")
    raise TooMuchSkippedError("\n".join(lines), skipped)
