from ._health import early_warnings as early_warnings
from ._preflight import first_split as first_split, preflight as preflight
from ._progress import Progress as Progress
from ._run import Callback as Callback, Run as Run, train as train
from ._setup import Setup as Setup, set_up as set_up
from ._update import Updater as Updater
