"""Learning-rate schedules."""

import math

from asrkit.layers import Clock

_COSINE_FLOOR = 0.01


class Schedule:
    """The share of the peak rate at each update: a linear warm-up, and then `after_warmup`.

    It must be a pure function of its arguments, so that a resumed run continues it.
    """

    def at(self, clock: Clock, warmup_steps: int, total_steps: int) -> float:
        """The share for the update at `clock`. Override this in a schedule that needs the epoch."""
        return self(clock.step + 1, warmup_steps, total_steps)

    def __call__(self, step: int, warmup_steps: int, total_steps: int) -> float:
        """The share for the `step`th of `total_steps` updates, counted from 1."""
        if step <= warmup_steps:
            return step / warmup_steps
        return self.after_warmup(step, warmup_steps, total_steps)

    def after_warmup(self, step: int, warmup_steps: int, total_steps: int) -> float:
        return 1.0


class Cosine(Schedule):
    def after_warmup(self, step: int, warmup_steps: int, total_steps: int) -> float:
        done = min((step - warmup_steps) / max(total_steps - warmup_steps, 1), 1.0)
        return _COSINE_FLOOR + (1 - _COSINE_FLOOR) * (1 + math.cos(math.pi * done)) / 2


class InverseRoot(Schedule):
    def after_warmup(self, step: int, warmup_steps: int, total_steps: int) -> float:
        return math.sqrt(max(warmup_steps, 1) / step)


class WarmupStableDecay(Schedule):
    """The peak rate, and over the last `decay_share` of the run a straight line down (Hu et al. 2024)."""

    def __init__(self, decay_share: float) -> None:
        self.decay_share = decay_share

    def after_warmup(self, step: int, warmup_steps: int, total_steps: int) -> float:
        last_stable = max(warmup_steps, total_steps - round(self.decay_share * total_steps))
        # It would reach 0 one update after the last, so that no update is wasted.
        return min(max(total_steps + 1 - step, 0) / max(total_steps + 1 - last_stable, 1), 1.0)


class Linear(WarmupStableDecay):
    def __init__(self) -> None:
        super().__init__(decay_share=1.0)
