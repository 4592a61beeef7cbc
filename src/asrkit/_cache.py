"""Where downloaded, generated and prepared corpora are kept."""

import os
from pathlib import Path


def default_cache_dir() -> Path:
    """`$ASRKIT_CACHE`, else `$XDG_CACHE_HOME/asrkit`, else `~/.cache/asrkit`."""
    if chosen := os.environ.get("ASRKIT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "asrkit")
