import pytest

from asrkit.runtime import graph_options


@pytest.fixture(autouse=True)
def without_xla():
    """A loss takes seconds to compile for each shape. The tests that are about XLA ask for it."""
    with graph_options(xla=False):
        yield
