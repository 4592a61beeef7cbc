"""How fast a run goes, where its time and memory go, and its progress bar."""

import datetime
import resource
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from rich.progress import BarColumn, Progress as Bar, TextColumn

from asrkit._console import console, log
from asrkit.runtime import Runtime

_RECENT_UPDATES = 100


def peak_memory(runtime: Runtime) -> dict[str, float]:
    """Bytes: of this process on the host, and of its fullest GPU."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    if runtime.target == "gpu":
        on_gpus = (tf.config.experimental.get_memory_info(device)["peak"] for device in runtime.devices)
        peaks["peak_gpu_memory_bytes"] = max(on_gpus)
    return dict(peaks)


class Pace:
    """Audio seconds per second, and the time left, from the latest updates."""

    def __init__(self, max_steps: int, bar: Bar | None) -> None:
        self._max_steps, self._bar = max_steps, bar
        self._task = bar.add_task("", total=max_steps, status="") if bar else None
        self._recent = deque([(time.monotonic(), 0.0)], maxlen=_RECENT_UPDATES + 1)
        self._updates, self._seconds = 0, {"waiting": 0.0, "learning": 0.0}

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """`activity` is "waiting" for data, or "learning" from it."""
        started = time.perf_counter()
        yield
        self._seconds[activity] += time.perf_counter() - started

    def take_metrics(self) -> dict[str, float]:
        """The times are those since the last call, and hold no evaluation, checkpoint or callback."""
        total = max(sum(self._seconds.values()), 1e-9)
        metrics = {
            "audio_rate": self._audio_rate,
            "update_seconds": total / max(self._updates, 1),
            "data_wait_share": self._seconds["waiting"] / total,
        }
        self._updates, self._seconds = 0, dict.fromkeys(self._seconds, 0.0)
        return metrics

    @property
    def _audio_rate(self) -> float:
        (first, before), (last, after) = self._recent[0], self._recent[-1]
        return (after - before) / max(last - first, 1e-9)

    def _status(self, step: int, loss: float | None) -> str:
        per_update = (self._recent[-1][0] - self._recent[0][0]) / max(len(self._recent) - 1, 1)
        left = datetime.timedelta(seconds=round(per_update * (self._max_steps - step)))
        shown = "not finite" if loss is None else f"{loss:.3f}"
        return (
            f"step {step:,}/{self._max_steps:,}  loss {shown}  {self._audio_rate:,.0f} audio s/s  {left} left"
        )

    def advance(self, seconds: float) -> None:
        """An update with so much audio has been launched."""
        self._updates += 1
        self._recent.append((time.monotonic(), self._recent[-1][1] + seconds))

    def show(self, step: int, loss: float | None) -> None:
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=step, status=self._status(step, loss))

    def show_line(self, step: int, loss: float | None) -> None:
        if not self._bar:
            log.info("%s", self._status(step, loss))


@contextmanager
def showing_pace(max_steps: int) -> Iterator[Pace]:
    if not console.is_terminal:
        yield Pace(max_steps, None)
        return
    with Bar(BarColumn(), TextColumn("{task.fields[status]}"), console=console, redirect_stdout=False) as bar:
        yield Pace(max_steps, bar)
