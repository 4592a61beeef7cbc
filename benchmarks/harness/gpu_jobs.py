"""The work of benchmarks/gpu.py, and how either framework is timed on it. Weights and audio are random."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

import numpy as np

RATE = 16000
_WARM_UP, _ROUNDS, _KERNELS = 3, 3, 10


@dataclasses.dataclass(frozen=True)
class Job:
    """An update of `rows` utterances or, with no `labels`, their transcription."""

    family: str
    rows: int
    seconds: float
    labels: int
    vocabulary: int
    dim: int
    layers: int
    heads: int
    steps: int  # In a timed round.

    def toy(self) -> "Job":
        return Job(self.family, 2, 1, min(self.labels, 3), 16, 16, 1, 2, 1)

    def audio(self) -> np.ndarray:
        return 0.1 * np.random.default_rng(0).standard_normal(
            [self.rows, round(self.seconds * RATE)], np.float32
        )

    def targets(self) -> np.ndarray:
        return np.random.default_rng(1).integers(3, self.vocabulary - 1, [self.rows, self.labels], np.int32)


JOBS = {
    "100-hour Conformer, update": Job("conformer", 64, 15, 56, 500, 256, 15, 4, steps=20),
    "whisper-small, update": Job("whisper", 8, 30, 100, 51865, 768, 12, 12, steps=10),
    "Parakeet CTC 0.6B, update": Job("parakeet", 16, 15, 56, 1025, 1024, 24, 8, steps=10),
    "Parakeet CTC 0.6B, an hour transcribed": Job("parakeet", 240, 15, 0, 1025, 1024, 24, 8, steps=1),
}


class Kernel(NamedTuple):
    """One launch, in seconds."""

    name: str
    start: float
    duration: float


def measure(
    job: Job, step: Callable[[], object], wait: Callable[[], object], profile: Callable[..., Iterable[Kernel]]
) -> dict:
    """Steps follow each other with no wait. `profile(run)` gives the kernels that `run` launches."""

    def run(steps: int = job.steps) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        return (time.perf_counter() - began) / steps

    first = run(1)
    run(min(_WARM_UP, job.steps))
    seconds = median(run() for _ in range(_ROUNDS))
    return {"first_seconds": first, "seconds": seconds, **summarise(list(profile(run)), job.steps, seconds)}


def summarise(kernels: list[Kernel], steps: int, seconds: float) -> dict:
    """The share of a step's `seconds` in which some kernel runs, and the largest kernels' seconds in a step.

    The share is of a step with no profiler, which slows the host.
    """
    busy, reached, by_name = 0.0, float("-inf"), Counter[str]()
    for name, start, duration in sorted(kernels, key=lambda kernel: kernel.start):
        busy += max(start + duration - max(start, reached), 0)
        reached = max(reached, start + duration)
        by_name[name] += duration / steps
    return {
        "busy_share": min(busy / steps / seconds, 1.0),
        "launches": len(kernels) // steps,
        "kernels": by_name.most_common(_KERNELS),
    }
