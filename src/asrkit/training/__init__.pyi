from ._callbacks import Callback as Callback, Run as Run
from ._preflight import first_split as first_split, preflight as preflight
from ._progress import Progress as Progress
from ._run_files import DEV_BEST as DEV_BEST, DEV_START as DEV_START, written_config as written_config
from ._schedules import Schedule as Schedule
from ._step import TrainStep as TrainStep
from ._task import Objective as Objective, Task as Task
from ._timing import TIMED_UPDATES as TIMED_UPDATES, seconds_per_update as seconds_per_update
from ._train import monitor_for as monitor_for, train as train
from ._update_rules import UpdateRule as UpdateRule
from ._warnings import early_warnings as early_warnings
