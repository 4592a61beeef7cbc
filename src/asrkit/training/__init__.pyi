from ._callbacks import Callback as Callback, Run as Run
from ._extensions import (
    Clipping as Clipping,
    Objective as Objective,
    Schedule as Schedule,
    UpdateRule as UpdateRule,
)
from ._language_model import LanguageModelGain as LanguageModelGain
from ._pace import peak_memory as peak_memory
from ._preflight import first_split as first_split, preflight as preflight
from ._setup import new_task as new_task
from ._step import TrainStep as TrainStep
from ._task import Task as Task
from ._timing import TIMED_UPDATES as TIMED_UPDATES, seconds_per_update as seconds_per_update
from ._train import train as train
from ._warnings import early_warnings as early_warnings
