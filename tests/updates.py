"""The trainer's update, on a tiny model and logical CPUs."""

import contextlib
from pathlib import Path

from asrkit.cluster._channel import Channel
from asrkit.config import Config
from asrkit.layers import SpecAugment
from asrkit.runtime._devices import Runtime, mirror
from asrkit.training._parameters import Parameters
from asrkit.training._update import Updater
from tests import tiny


@contextlib.contextmanager
def make_updater(
    *parts, replicas=1, dropout=0.0, augment=False, target="cpu", device="cpu", build=None, **settings
):
    settings["train"] = {"xla": False} | settings.get("train", {})
    config = Config(run_dir=Path(), data={"train": "unused"}, **settings)
    strategy = mirror(tuple(f"/{device.upper()}:{index}" for index in range(replicas)))
    with contextlib.closing(Channel(None)) as channel:
        runtime = Runtime(strategy, target, tuple(strategy.extended.worker_devices), 0, 1, channel)
        with strategy.scope():
            options = {"precision": config.train.precision, "augment": SpecAugment() if augment else None}
            model = build() if build else tiny.model(*parts, dropout=dropout, **options)
            parameters = Parameters(
                model, config.finetune, model.named_weights(), muon=config.optimizer.name == "muon"
            )
        yield Updater(model, parameters, runtime, config)
