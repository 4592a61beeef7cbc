"""What a run shows: its opening summary, and a progress bar or plain lines."""

import datetime
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from asrkit._console import console, log
from asrkit.config import Config
from asrkit.data import Split
from asrkit.runtime import Runtime
from asrkit.training._setup import Setup
from asrkit.training._transfer import describe

_RECENT_UPDATES = 100


def show_summary(config: Config, runtime: Runtime, setup: Setup, split: Split) -> None:
    model, data, weights = setup.model, setup.data, setup.model.named_weights()
    total = sum(
        math.prod(weight.shape) for name, weight in weights.items() if not name.startswith("frontend/")
    )
    learning = sum(sum(group.sizes) for group in setup.parameters.groups)
    encoder = type(getattr(model.encoder, "layer", model.encoder)).__name__
    parts = " + ".join([encoder, *(type(head).__name__ for head in model.heads.values())])
    micro_batches = f", in {split.accumulation_steps} micro-batches" * (split.accumulation_steps > 1)
    dev = sum(map(len, setup.dev))
    rows = {
        "run": str(config.run_dir),
        "devices": f"{runtime.describe()}, {config.train.precision}",
        "model": f"{parts}, {setup.tokenizer.vocab_size:,} tokens",
        "parameters": f"{total / 1e6:.2f}M" + f", {learning / 1e6:.2f}M trained" * (learning < 0.999 * total),
        "data": f"{len(data):,} utterances, {data.seconds / 3600:.2f} hours; dev {dev:,}",
        "updates": f"{config.train.max_steps:,} of {config.train.batch_seconds:g} s{micro_batches}; "
        f"{data.updates_in_epoch(0):,} updates per epoch; {data.padding_share(split):.1%} padding",
    }
    if config.finetune.freeze or config.finetune.lora:
        at_first = setup.parameters.learning_names(setup.parameters.is_thawed(0))
        until = f", until update {config.finetune.freeze_steps:,}" if config.finetune.freeze_steps else ""
        rows["frozen"] = describe(weights.keys() - at_first, weights) + until
    for name, text in rows.items():
        log.info("%-11s %s", name, text)


class Pace:
    """Audio seconds per second, and the time left, from the latest updates."""

    def __init__(self, max_steps: int, bar: Progress | None) -> None:
        self._max_steps, self._bar = max_steps, bar
        self._task = bar.add_task("", total=max_steps, status="") if bar else None
        self._recent: deque[tuple[float, float]] = deque(
            [(time.monotonic(), 0.0)], maxlen=_RECENT_UPDATES + 1
        )

    @property
    def audio_rate(self) -> float:
        (first, before), (last, after) = self._recent[0], self._recent[-1]
        return (after - before) / max(last - first, 1e-9)

    def _status(self, step: int, loss: float | None) -> str:
        per_update = (self._recent[-1][0] - self._recent[0][0]) / max(len(self._recent) - 1, 1)
        left = datetime.timedelta(seconds=round(per_update * (self._max_steps - step)))
        shown = "not finite" if loss is None else f"{loss:.3f}"
        return (
            f"step {step:,}/{self._max_steps:,}  loss {shown}  {self.audio_rate:,.0f} audio s/s  {left} left"
        )

    def advance(self, step: int, seconds: float, loss: float | None) -> None:
        self._recent.append((time.monotonic(), self._recent[-1][1] + seconds))
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=step, status=self._status(step, loss))

    def show_line(self, step: int, metrics: Mapping[str, float | None]) -> None:
        if not self._bar:
            log.info("%s", self._status(step, metrics["loss"]))


@contextmanager
def showing_pace(max_steps: int) -> Iterator[Pace]:
    if not console.is_terminal:
        yield Pace(max_steps, None)
        return
    with Progress(
        BarColumn(), TextColumn("{task.fields[status]}"), console=console, redirect_stdout=False
    ) as bar:
        yield Pace(max_steps, bar)
