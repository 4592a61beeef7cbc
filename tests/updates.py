"""The trainer's update, on a tiny model and logical CPUs."""

import contextlib
from pathlib import Path

from asrkit.adapt import Parameters
from asrkit.cluster import Channel
from asrkit.config import Config
from asrkit.layers import SpecAugment
from asrkit.optim import make_rule
from asrkit.runtime._devices import Runtime, mirror
from asrkit.training import Objective, TrainStep
from tests import tiny


@contextlib.contextmanager
def make_runtime(replicas=1, target="cpu", device="cpu"):
    strategy = mirror(tuple(f"/{device.upper()}:{index}" for index in range(replicas)))
    with contextlib.closing(Channel(None)) as channel:
        yield Runtime(strategy, target, tuple(strategy.extended.worker_devices), 0, 1, channel)


@contextlib.contextmanager
def make_updater(
    *parts,
    replicas=1,
    dropout=0.0,
    augment=False,
    target="cpu",
    device="cpu",
    build=None,
    **settings,
):
    settings["train"] = {"xla": False, "precision": "float32"} | settings.get("train", {})
    config = Config(run_dir=Path(), data={"train": "unused"}, **settings)
    with make_runtime(replicas, target, device) as runtime:
        with runtime.strategy.scope():
            options = {"precision": config.train.precision, "augment": SpecAugment() if augment else None}
            model = build() if build else tiny.model(*parts, dropout=dropout, **options)
            rule = make_rule(config.optimizer)
            parameters = Parameters(model, Objective(), rule, config.finetune, model.named_weights())
        yield TrainStep(parameters, runtime, config, config.train.max_steps)
