"""The trainer's real update on the design's shape, for benchmarks/train_step.py."""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asrkit._tensorflow import import_quietly
from asrkit.config import Config

ROWS, SAMPLES, LABELS, VOCABULARY = 4, 160_000, 40, 1024

_open_runtimes = contextlib.ExitStack()


def make_update(
    *,
    low_memory: bool = False,
    fast: bool = False,
    devices: str = "auto",
    encoder: dict | None = None,
    transducer: dict | None = None,
    rule: str = "adamw",
) -> Callable[[], float]:
    """A function that makes one update of a Conformer-S transducer on 4 × 10 s, and returns its loss.

    `low_memory` sets `train.recompute: true` and `train.accumulation_steps: 2`.
    `fast` takes a FastConformer-TDT of the same size in its place.
    `encoder`, `transducer` and `rule` are other settings for those parts, and another update rule.
    """
    import_quietly()
    import asrkit.pretrained  # noqa: F401  It registers the front end of the FastConformer.
    from asrkit.adapt import Parameters
    from asrkit.data import Batch
    from asrkit.data._pipeline import as_tensors
    from asrkit.layers import SpecAugment
    from asrkit.models import build_model
    from asrkit.optim import make_rule
    from asrkit.runtime._devices import start_runtime
    from asrkit.training import Objective, TrainStep

    config = Config(
        run_dir=Path(), data={"train": "unused"}, train={"recompute": low_memory}, optimizer={"name": rule}
    )
    runtime = _open_runtimes.enter_context(start_runtime(devices, None, agreement={}, run_dir=Path()))
    spec = {
        "frontend": {"type": "parakeet" if fast else "log_mel"},
        "encoder": {"type": "fastconformer" if fast else "conformer", **(encoder or {})},
        "transducer": {
            "type": "tdt" if fast else "transducer",
            "vocab_size": VOCABULARY,
            **(transducer or {}),
        },
    }
    with runtime.strategy.scope():
        model = build_model(spec, augment=SpecAugment())
        parameters = Parameters(model, Objective(), make_rule(config.optimizer), config.finetune)
    updater = TrainStep(parameters, runtime, config, config.train.max_steps)

    rng = np.random.default_rng(0)
    steps = 2 if low_memory else 1
    rows = -(-ROWS // (steps * runtime.replicas))

    def batch() -> Batch:
        audio = rng.normal(0, 0.1, (rows, SAMPLES)).astype(np.float32)
        labels = rng.integers(1, VOCABULARY, (rows, LABELS), np.int32)
        samples, counts = (np.full(rows, size, np.int32) for size in (SAMPLES, LABELS))
        weights, numbers = np.ones(rows, np.float32), np.arange(rows)
        return as_tensors(Batch(audio, samples, labels, counts, weights, numbers, numbers))

    micro_batches = [[batch() for _ in runtime.devices] for _ in range(steps)]
    counter = itertools.count()
    return lambda: updater.update(micro_batches, next(counter)).metrics["loss"]
