"""One tiny trained run, which tests copy in place of training their own."""

import shutil
from types import SimpleNamespace

import pytest

from asrkit.training import Callback
from tests.runs import logged, run, write_config


class KeepTheFirstModel(Callback):
    def on_evaluation(self, run, metrics):
        if run.step == 3:
            shutil.copytree(run.config.run_dir / "model", run.config.run_dir.with_name("first-model"))


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run of six updates, which crosses an epoch's end. Tests must not change it."""
    folder = tmp_path_factory.mktemp("unbroken")
    config = write_config(folder)
    settings = ["train.max_steps=6", "train.eval_every=3", "train.log_every=3", "train.keep_checkpoints=4"]
    with logged() as messages:
        result = run(config, *settings, callbacks=[KeepTheFirstModel()])
    return SimpleNamespace(
        config=config, settings=settings, run_dir=folder / "run", run=result, messages=messages
    )


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of that run, and a way to start it again."""
    run_dir = shutil.copytree(unbroken.run_dir, tmp_path / "run")

    def resume(*overrides, **options):
        return run(unbroken.config, *unbroken.settings, f"run_dir={run_dir}", *overrides, **options)

    return SimpleNamespace(run_dir=run_dir, resume=resume)


@pytest.fixture
def stopped(finished, unbroken):
    """The same, as a kill after its checkpoint at step 4 would leave it."""
    shutil.rmtree(finished.run_dir / "checkpoints" / "step-00000006")
    shutil.rmtree(finished.run_dir / "model")
    shutil.copytree(unbroken.run_dir.with_name("first-model"), finished.run_dir / "model")
    return finished
