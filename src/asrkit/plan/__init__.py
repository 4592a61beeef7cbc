"""A run's settings: from what the user stated and from facts, by one pure `resolve`."""

from asrkit.plan._draft import Plan
from asrkit.plan._facts import Costs, Facts
from asrkit.plan._resolve import resolve
from asrkit.plan._survey import survey

__all__: list[str] = []
