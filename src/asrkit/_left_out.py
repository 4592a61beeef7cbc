"""The one limit on the share of an input that a command may leave out."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from asrkit._console import log
from asrkit.errors import DataError

MAX_SKIPPED_SHARE = 0.1


class TooMuchSkippedError(DataError):
    """More would be left out than is allowed. `skipped` lists it, where the entries have ids."""

    skipped: Sequence[Any] = ()


class Cause(NamedTuple):
    """Why `number` entries are left out, such as `Cause(3, "longer than 30 s", "raise data.max_seconds")`."""

    number: int
    reason: str
    fix: str = "fix or remove those entries"


def check_left_out(
    place: object,
    causes: Iterable[Cause],
    *,
    total: int,
    what: str = "utterances",
    max_share: float = MAX_SKIPPED_SHARE,
    setting: str | None = "--max-skipped-share",
) -> None:
    """Warn of what is left out, and raise if that is too much, or all. Call it before writing anything.

    Args:
        total: The entries, kept or not. Rows that their file says to skip belong in neither count.
        setting: The flag or key by which the user sets `max_share`, if there is one.
    """
    causes = sorted((cause for cause in causes if cause.number), reverse=True)
    if not causes:
        return
    count = sum(cause.number for cause in causes)
    amount = f"{count:,} of {total:,} {what} ({count / total:.1%})"
    reasons = [f"{cause.number:,} {cause.reason.rstrip('.')}" for cause in causes]
    if count < total and count / total <= max_share:
        log.warning("%s: left out %s: %s.", place, amount, "; ".join(reasons))
        return
    lines = [f"{place}: {amount} would be left out."]
    for reason, cause in zip(reasons, causes, strict=True):
        lines.append(f"  {reason}. To keep them: {cause.fix.rstrip('.')}.")
    if count < total:
        limit = f"The limit is {100 * max_share:g}%."
        lines.append(f"{limit} To go on without them, raise {setting}." if setting else limit)
    raise TooMuchSkippedError("\n".join(lines))
