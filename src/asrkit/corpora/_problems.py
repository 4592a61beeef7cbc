"""The limit on unusable entries, for whatever reads a corpus without preparing it."""

from collections.abc import Iterable

from asrkit._left_out import Cause, check_left_out
from asrkit.corpora._utterance import Problem


def check_problems(corpus: object, problems: Iterable[Problem], used: int, max_share: float) -> None:
    if faults := [problem for problem in problems if not problem.intended]:
        reason = f"cannot be used, such as {faults[0].id!r}: {faults[0].reason}"
        cause = Cause(len(faults), reason, "fix the entries that `asrkit inspect` lists")
        check_left_out(corpus, [cause], total=used + len(faults), max_share=max_share)
