"""Eden (Yao et al. 2023, equation 8), the schedule that goes with ScaledAdam."""

from asrkit.layers import Clock
from asrkit.optim._schedules import Schedule


class Eden(Schedule):
    """Starts at half the peak, and falls with both the updates and the epochs.

    With the epochs in it, the same settings suit another batch size.
    """

    def __init__(self, lr_batches: float, lr_epochs: float) -> None:
        self.lr_batches, self.lr_epochs = lr_batches, lr_epochs

    def at(self, clock: Clock, warmup_steps: int, total_steps: int) -> float:
        by_step = (1 + (clock.step / self.lr_batches) ** 2) ** -0.25
        by_epoch = (1 + (clock.epoch / self.lr_epochs) ** 2) ** -0.25
        warm = min(clock.step / warmup_steps, 1.0) if warmup_steps else 1.0
        return by_step * by_epoch * (0.5 + 0.5 * warm)
