import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(scope="session")
def corpora():
    """The folder of real speech; tests that need it skip without it."""
    root = os.environ.get("ASRKIT_CORPORA")
    if not root or not Path(root, "an4").is_dir():
        pytest.skip("needs real speech: set ASRKIT_CORPORA")
    return Path(root)
