import gc
import os
import signal
from pathlib import Path

import pytest

from asrkit._tensorflow import import_quietly

# Tests' programs are tiny, so that optimising their machine code takes longer than running them.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
import_quietly()

import tensorflow as tf  # noqa: E402

from asrkit.runtime import _compile_cache  # noqa: E402

tf.debugging.disable_traceback_filtering()  # It wraps every op that is traced.

# Replica tests need these, and TensorFlow fixes its devices at the first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)

for gpu in tf.config.list_physical_devices("GPU"):  # Workers and the processes that tests start share it.
    tf.config.experimental.set_memory_growth(gpu, True)

pytest_plugins = ["tests.shared_runs", "tests.timing"]

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, runs would rightly ignore the tests' hang-ups.


def pytest_addoption(parser):
    parser.addoption("--rehearse-gpu", action="store_true", help="Run tests/gpu on logical CPUs.")


def pytest_collection_modifyitems(config, items):
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    for item in items:
        rehearsed = config.getoption("--rehearse-gpu") and item.nodeid.startswith("tests/gpu/")
        if item.get_closest_marker("gpu") and not has_gpu and not rehearsed:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_collection_finish():
    """Tracing makes millions of lasting objects, which Python would search for garbage again and again."""
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)


@pytest.fixture(scope="module", autouse=True)
def garbage_collected():
    """At those thresholds, a graph that has lived for a while would never be freed."""
    yield
    gc.collect()


@pytest.fixture(scope="module", autouse=True)
def without_grappler(request):
    """Most tests run a graph a few times, in less time than Grappler would take to rewrite it."""
    is_wanted = request.node.get_closest_marker("grappler") is not None
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_wanted})


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps shards and compiled code out of the user's own cache. Runs in this process share their traces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASRKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ASRKIT_COMPILE_CACHE", raising=False)
        patch.setattr(_compile_cache, "_folder", tmp_path_factory.mktemp("traces"))
        yield


@pytest.fixture(scope="session")
def corpora():
    """The folder of real speech; tests that need it skip without it."""
    root = os.environ.get("ASRKIT_CORPORA")
    if not root or not Path(root, "an4").is_dir():
        pytest.skip("needs real speech: set ASRKIT_CORPORA")
    return Path(root)
