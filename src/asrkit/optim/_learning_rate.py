"""The schedules by name, and a run's rate."""

from asrkit._choices import choose
from asrkit.config import OptimizerSettings
from asrkit.layers import Clock
from asrkit.optim._eden import Eden
from asrkit.optim._schedules import Cosine, InverseRoot, Linear, Schedule, WarmupStableDecay

SCHEDULES: dict[str, type[Schedule]] = {
    "constant": Schedule,
    "cosine": Cosine,
    "eden": Eden,
    "inverse_root": InverseRoot,
    "linear": Linear,
    "wsd": WarmupStableDecay,
}


class LearningRate:
    """The rate of each update of a run."""

    def __init__(self, settings: OptimizerSettings, total_steps: int) -> None:
        self._peak, self.total_steps = settings.lr, total_steps
        self.warmup_steps = settings.warmup_for(total_steps)
        self._schedule = choose(
            "schedule",
            settings.schedule,
            SCHEDULES,
            Schedule,
            settings.schedule_options,
            settings.model_dump(),
        )

    def __call__(self, clock: Clock) -> float:
        return self._peak * float(self._schedule.at(clock, self.warmup_steps, self.total_steps))
