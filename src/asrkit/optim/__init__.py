"""Update rules, clipping and schedules."""

from asrkit.optim._clipping import Clipping
from asrkit.optim._learning_rate import LearningRate
from asrkit.optim._optimizer import NORMS, Optimizer
from asrkit.optim._rules import UpdateRule
from asrkit.optim._schedules import Schedule
from asrkit.optim._stacks import Stack, flatten, unflatten
from asrkit.optim._table import make_rule

__all__: list[str] = []  # Users find its classes in asrkit.training.
