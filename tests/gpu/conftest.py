from types import SimpleNamespace

import pytest
import tensorflow as tf


@pytest.fixture(scope="session")
def devices(pytestconfig):
    """The kind of device under test, and the `devices` settings for one and for two of them."""
    tf.zeros(1)  # TensorFlow now fixes its devices, so that no run can hide one from a later test.
    if pytestconfig.getoption("--rehearse-gpu"):
        return SimpleNamespace(kind="cpu", one="cpu", two="cpu:2")
    two = "gpu:0,gpu:1" if len(tf.config.list_physical_devices("GPU")) > 1 else None
    return SimpleNamespace(kind="gpu", one="gpu:0", two=two)
