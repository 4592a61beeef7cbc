import os
from pathlib import Path

import pytest

from asrkit._tensorflow import import_quietly

import_quietly()

import tensorflow as tf  # noqa: E402

# Replica tests need these, and TensorFlow fixes its devices at the first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)

SLOW = "tests/test_notebooks.py", "tests/training/", "tests/export/"


def pytest_collection_modifyitems(items):
    # Workers take whole files in this order. A slow file at the end would leave the other worker idle.
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW))
    if not tf.config.list_physical_devices("GPU"):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps shards and compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASRKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ASRKIT_COMPILE_CACHE", raising=False)
        yield


@pytest.fixture(scope="session")
def corpora():
    """The folder of real speech; tests that need it skip without it."""
    root = os.environ.get("ASRKIT_CORPORA")
    if not root or not Path(root, "an4").is_dir():
        pytest.skip("needs real speech: set ASRKIT_CORPORA")
    return Path(root)
