"""The limit on unusable entries, for the commands that read a corpus without preparing it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit._left_out import Cause, check_left_out

if TYPE_CHECKING:
    from asrkit.corpora import Problem

MaxSkippedShare = Annotated[
    float, typer.Option(min=0, max=1, help="Stop if more of a corpus than this cannot be used.")
]


def check_problems(corpus: object, problems: Iterable["Problem"], used: int, max_share: float) -> None:
    if faults := [problem for problem in problems if not problem.intended]:
        reason = f"cannot be used, such as {faults[0].id!r}: {faults[0].reason}"
        cause = Cause(len(faults), reason, "fix the entries that `asrkit inspect` lists")
        check_left_out(corpus, [cause], total=used + len(faults), max_share=max_share)
