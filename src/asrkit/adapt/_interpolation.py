"""`finetune.interpolation`: moving trained weights part of the way back to their start."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from asrkit.adapt._names import factors


class Interpolation:
    """The way back.

    Args:
        start: The starting value of each weight that learns.
        multipliers: Factors on the share, by pattern over `names`.
    """

    def __init__(
        self, start: Mapping[str, np.ndarray], multipliers: Mapping[str, float], names: Collection[str]
    ) -> None:
        self._start = start
        self._multipliers = factors("finetune.interpolation_multipliers", multipliers, names)

    def __call__(self, read: Callable[[str], np.ndarray], share: float) -> dict[str, np.ndarray]:
        """The weights that change when they go `share` of the way back. `read` gives a value by its name."""
        mixed = {}
        for name, start in self._start.items() if share else ():
            value, own_share = read(name), min(share * self._multipliers.get(name, 1.0), 1.0)
            mixed[name] = value + np.float32(own_share) * (start - value)
        return mixed
