"""Leaving out what is spoiled, and holding all that is left out to the one limit."""

from collections.abc import Sequence

import numpy as np

from asrkit._console import log
from asrkit._left_out import Cause, TooMuchSkippedError, check_left_out
from asrkit.audio import HUGE_PEAK, LOUDEST_FLOAT, SPOILED
from asrkit.shards import VERDICT_BYTES, Problem, Shards

#: `[N]` true for the utterances to leave out, the reason, and the fix.
Rule = tuple[np.ndarray, str, str]

SETTING = "data.max_skipped_share"


def unusable(corpora: Sequence[Shards]) -> list[Rule]:
    """Audio that no model can take."""
    samples = np.concatenate([each.samples for each in corpora])
    huge = f"with samples beyond ±{HUGE_PEAK:.0e}, which overflow the features"
    return [
        (~(_peaks(corpora) <= HUGE_PEAK), huge, "scale their audio to within ±1"),
        (samples == 0, "with empty audio", "fix or remove those entries"),
    ]


def spoiled(corpora: Sequence[Shards]) -> list[Rule]:
    """Audio and transcripts that cannot belong together, and shards that hold unrepaired samples."""
    verdicts = np.concatenate([each.verdicts() for each in corpora])
    fix = "give each its own audio and transcript"
    rules = [(verdicts == VERDICT_BYTES[kind], reason, fix) for kind, reason in SPOILED.items()]
    loud = _peaks(corpora) > 2 * LOUDEST_FLOAT  # Resampling overshoots.
    return [*rules, (loud, "with samples far beyond ±1", "scale their audio to within ±1")]


def _peaks(corpora: Sequence[Shards]) -> np.ndarray:
    return 32767 * np.concatenate([each.gains for each in corpora]).astype(np.float64)


def in_dev(train: Sequence[Shards], dev: Sequence[Shards]) -> Rule:
    """By their samples, under whatever id."""
    heard, scored = (
        np.concatenate([np.zeros(0, np.uint64), *(each.audio_hashes for each in corpora)])
        for corpora in (train, dev)
    )
    return np.isin(heard, scored), "also in dev", "take them out of data.dev"


def leave_out(
    corpora: Sequence[Shards],
    rules: Sequence[Rule],
    *,
    what: str,
    max_share: float,
    setting: str = SETTING,
    label_counts: np.ndarray | None = None,
) -> tuple[np.ndarray, list[Problem]]:
    """`[N]` true for the utterances that stay, and all that is left out, unreadable entries included.

    Raises:
        TooMuchSkippedError: With that list as its `skipped`.
    """
    sources = ", ".join(each.source for each in corpora)
    skipped = [problem for each in corpora for problem in each.problems]
    faults, causes = [problem for problem in skipped if not problem.intended], []
    if intended := len(skipped) - len(faults):
        log.info("%s: %s rows are marked to be skipped.", sources, f"{intended:,}")
    if faults:
        causes.append(Cause(len(faults), f"unreadable, such as {faults[0].id}: {faults[0].reason}"))
    starts = np.cumsum([0, *map(len, corpora)])
    kept = np.ones(starts[-1], bool)
    for applies, reason, fix in rules:
        dropped = np.flatnonzero(kept & applies)
        kept[dropped] = False
        for index, corpus in zip(dropped, np.searchsorted(starts, dropped, "right") - 1, strict=True):
            shards, row = corpora[corpus], index - starts[corpus]
            labels = "" if label_counts is None else f", {label_counts[index]} labels"
            seconds = shards.samples[row] / shards.sample_rate
            skipped.append(Problem(shards.ids[row], f"{reason} ({seconds:.2f} s{labels})"))
        if len(dropped):
            causes.append(Cause(len(dropped), f"{reason}, such as {skipped[-len(dropped)].id}", fix))
    try:
        if not (total := len(kept) + len(faults)):
            raise TooMuchSkippedError(f"{sources}: there are no {what}. Check the corpus.")
        check_left_out(sources, causes, total=total, what=what, max_share=max_share, setting=setting)
    except TooMuchSkippedError as error:
        error.skipped = skipped
        raise
    return kept, skipped


def screen_dev(
    dev: Sequence[Shards], train: Sequence[Shards], max_share: float
) -> tuple[list[Shards], list[Problem]]:
    """Each dev corpus without what is spoiled, and what that is. Lengths play no part."""
    screened, skipped = [], []
    for shards in dev:
        # A few rows that are held out of a corpus tell little of it; the rest is held to the limit.
        is_held_out = any(shards.path == each.path for each in train)
        rules = unusable([shards]) + spoiled([shards])
        kept, found = leave_out(
            [shards], rules, what="dev utterances", max_share=1.0 if is_held_out else max_share
        )
        screened.append(shards if kept.all() else shards.subset(np.flatnonzero(kept)))
        skipped += [Problem(each.id, f"in dev: {each.reason}", each.place, each.intended) for each in found]
    return screened, skipped
