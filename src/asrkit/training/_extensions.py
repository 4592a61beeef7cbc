"""The classes that users extend a run with, offered beside `train`."""

from asrkit.models import Objective
from asrkit.optim import Clipping, Schedule, UpdateRule

__all__ = ["Clipping", "Objective", "Schedule", "UpdateRule"]
