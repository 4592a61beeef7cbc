"""The errors that users see. Each message gives the place, the cause and the fix."""

__all__ = [
    "AsrkitError",
    "AudioError",
    "ClusterError",
    "ConfigError",
    "CorpusError",
    "DataError",
    "DeviceError",
    "ModelError",
    "RunError",
    "TrainingError",
]


class AsrkitError(Exception):
    """The input or the set-up is at fault. The command line prints it with no traceback."""

    exit_code = 2


class ConfigError(AsrkitError, ValueError):
    """A setting is unknown, or has a value that cannot work."""


class AudioError(AsrkitError, ValueError):
    """A recording cannot be read whole."""


class CorpusError(AsrkitError, ValueError):
    """A corpus, or another text file of the user's, cannot be read or is ambiguous."""


class DataError(AsrkitError):
    """A corpus was read, but cannot be prepared, tokenized or batched as asked."""


class ModelError(AsrkitError):
    """A model cannot be found or loaded, or cannot do what is asked of it."""


class DeviceError(AsrkitError):
    """The devices are missing, unusable or too small."""


class ClusterError(AsrkitError):
    """The workers cannot form a cluster, or one of them is gone."""


class RunError(AsrkitError):
    """A run folder is in use, cannot be written, or holds a different run."""


class TrainingError(AsrkitError):
    """Training began and had to stop. The last checkpoint is intact."""

    exit_code = 1
