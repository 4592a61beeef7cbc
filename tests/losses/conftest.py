import pytest

from asrkit.runtime import graph_options


@pytest.fixture(params=["cpu", "gpu"])
def target(request):
    """Run a test on the forms for a CPU as the caller has them, and on those for a GPU without compiling."""
    with graph_options(target=request.param, xla=False if request.param == "gpu" else None):
        yield request.param
