"""Numbers that icefall's own classes gave on random weights."""

import json
import os
from pathlib import Path

import pytest
import safetensors


def reference(name):
    """A file's settings and its tensors. The folder lies beside the corpora."""
    path = Path(os.environ.get("ASRKIT_CORPORA", "none"), "..", "zipformer", f"{name}.safetensors")
    if not path.is_file():
        pytest.skip("there is no zipformer/ folder beside ASRKIT_CORPORA")
    with safetensors.safe_open(path, "numpy") as file:
        settings = json.loads((file.metadata() or {}).get("settings", "{}"))
        return settings, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
