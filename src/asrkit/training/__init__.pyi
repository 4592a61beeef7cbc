from ._callbacks import Callback as Callback, Run as Run
from ._objective import Objective as Objective
from ._preflight import first_split as first_split, preflight as preflight
from ._progress import Progress as Progress
from ._schedules import Schedule as Schedule
from ._step import TrainStep as TrainStep
from ._task import Task as Task
from ._train import train as train
from ._update_rules import UpdateRule as UpdateRule
from ._warnings import early_warnings as early_warnings
