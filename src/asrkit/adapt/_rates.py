"""How fast each weight learns, as a factor on the run's rate."""

import re
from collections import Counter
from collections.abc import Collection

from asrkit.adapt._names import factors
from asrkit.config import FinetuneSettings
from asrkit.errors import ConfigError

_NUMBERED = re.compile(r"encoder/(\w+)_(\d+)/")


def lr_multipliers(settings: FinetuneSettings, names: Collection[str]) -> dict[str, float]:
    stated = factors("finetune.lr_multipliers", settings.lr_multipliers, names)
    depths = _depths(names) if settings.layer_decay < 1 else {}
    return {name: stated.get(name, 1.0) * settings.layer_decay ** depths.get(name, 0) for name in names}


def _depths(names: Collection[str]) -> dict[str, int]:
    """How many layers below the heads each weight lies. What precedes the first layer counts as one more."""
    numbered = {name: match for name in names if (match := _NUMBERED.match(name))}
    if not numbered:
        raise ConfigError("finetune.layer_decay needs an encoder with numbered layers. Use lr_multipliers.")
    ((kind, _),) = Counter(match[1] for match in numbered.values()).most_common(1)
    layers = 1 + max(int(match[2]) for match in numbered.values() if match[1] == kind)
    depths = {}
    for name in names:
        match = numbered.get(name)
        if match and not match[1].startswith("conv"):  # With the norms and projections between layers.
            depths[name] = max(layers - int(match[2]), 1)
        elif name.startswith(("frontend/", "encoder/")) and not name.startswith("encoder/norm/"):
            depths[name] = layers + 1
    return depths
