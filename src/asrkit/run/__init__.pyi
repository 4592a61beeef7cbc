from ._checkpoints import (
    UNMERGED as UNMERGED,
    Checkpoint as Checkpoint,
    Checkpoints as Checkpoints,
    Snapshot as Snapshot,
    read_checkpoint as read_checkpoint,
)
from ._files import (
    DEV_BEST as DEV_BEST,
    DEV_START as DEV_START,
    HEARD as HEARD,
    SKIPPED as SKIPPED,
    TRACKERS as TRACKERS,
    writing as writing,
)
from ._identity import (
    CorpusRecord as CorpusRecord,
    Identity as Identity,
    different_run as different_run,
    shared_settings as shared_settings,
)
from ._logs import Logs as Logs, write_skipped as write_skipped
from ._model_folder import Held as Held, ModelFolder as ModelFolder
from ._monitor import Monitor as Monitor
from ._progress import LATEST as LATEST, Progress as Progress, Scores as Scores, Variant as Variant
from ._settings_files import write_settings as write_settings
