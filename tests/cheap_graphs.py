"""A fixture for folders whose tests trace many graphs, and run each only a few times."""

import gc

import pytest
import tensorflow as tf


@pytest.fixture(scope="module", autouse=True)
def cheap_graphs():
    """Grappler would take longer than such a graph runs, and Python would search it for garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 100)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    gc.set_threshold(*thresholds)
