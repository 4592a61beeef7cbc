import shutil
from types import SimpleNamespace

import pytest

from tests.runs import logged, run, write_config


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run of six updates, which crosses an epoch's end. Tests must not change it."""
    folder = tmp_path_factory.mktemp("unbroken")
    config = write_config(folder)
    settings = ["train.max_steps=6", "train.eval_every=3", "train.log_every=3", "train.keep_checkpoints=4"]
    with logged() as messages:
        result = run(config, *settings)
    return SimpleNamespace(
        config=config, settings=settings, run_dir=folder / "run", run=result, messages=messages
    )


@pytest.fixture
def stopped(unbroken, tmp_path):
    """A copy of that run as a kill after its checkpoint at step 4 would leave it, and a way to go on."""
    run_dir = tmp_path / "run"
    shutil.copytree(unbroken.run_dir, run_dir)
    shutil.rmtree(run_dir / "checkpoints" / "step-00000006")

    def resume(*overrides, **options):
        return run(unbroken.config, *unbroken.settings, f"run_dir={run_dir}", *overrides, **options)

    return SimpleNamespace(run_dir=run_dir, resume=resume)
