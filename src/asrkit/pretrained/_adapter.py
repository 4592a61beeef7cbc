"""A LoRA adapter as the PEFT package saves one, merged into the tensors of its base model."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from asrkit.errors import ModelError
from asrkit.pretrained._arrays import LazyArrays

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_FACTOR = re.compile(r"(.+)\.(lora_[AB]\.weight|lora_B\.bias|lora_embedding_[AB]|lora_magnitude_vector)")
# Other ways to start, such as PiSSA's, change the base model's weights too.
_PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"
# PEFT switches its variants on with keys of these forms. Those that are listed leave a sum of products.
_VARIANT = re.compile(r"use_.*|.*_config|alora_.*|layer_replication|target_parameters|trainable_token_.*")
_PLAIN_VARIANTS = "use_rslora", "use_dora", "eva_config", "runtime_config"


def unmergeable(origin: object, cause: str) -> ModelError:
    return ModelError(
        f"The adapter in {origin} cannot be merged: {cause}. Merge it with PEFT's merge_and_unload(), save "
        f"the result in a new folder, and use that; or remove {ADAPTER_CONFIG} to use the base model."
    )


def check_adapter(settings: Mapping[str, Any], origin: object) -> None:
    if settings.get("peft_type") != "LORA":
        raise unmergeable(origin, f"its peft_type is {settings.get('peft_type')!r}, not 'LORA'")
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise unmergeable(origin, f"init_lora_weights={start!r} has changed the base model's weights too")
    for key, value in settings.items():
        if value and _VARIANT.fullmatch(key) and key not in _PLAIN_VARIANTS:
            raise unmergeable(origin, f"it sets {key}")


def merged(base: LazyArrays, adapter: LazyArrays, settings: Mapping[str, Any], origin: object) -> LazyArrays:
    """`base` with the adapter's whole tensors in place of its own, and the low-rank products added."""
    adapter = adapter.renamed(
        lambda name: name.removeprefix("base_model.model.").replace(".base_layer.", ".")
    )
    modules: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    whole = {}
    for name in adapter:
        if factor := _FACTOR.fullmatch(name):
            modules[factor[1]][factor[2]] = adapter[name].astype(np.float32)
        elif name in base:
            whole[name] = functools.partial(adapter.__getitem__, name)
        else:
            raise unmergeable(origin, f"{name} is neither a factor of LoRA nor a tensor of the model")
    base |= LazyArrays(whole)

    sums = {}
    for module, factors in modules.items():
        is_embedding = factors.keys() == {"lora_embedding_A", "lora_embedding_B"}
        if not is_embedding and not factors.keys() >= {"lora_A.weight", "lora_B.weight"}:
            raise unmergeable(origin, f"it holds {' and '.join(sorted(factors))} for {module}")
        scale = _scale(settings, module)
        sums[f"{module}.weight"] = functools.partial(_weight, base, module, factors, scale, origin)
        if "lora_B.bias" in factors:
            sums[f"{module}.bias"] = functools.partial(_bias, base, module, scale * factors["lora_B.bias"])
    if missing := sorted(name for name in sums if name not in base):
        raise unmergeable(origin, f"it adds to {missing[0]}, which the model lacks")
    return base | LazyArrays(sums)


def _scale(settings: Mapping[str, Any], module: str) -> float:
    def value(patterns: str, usual: str) -> float:
        own = (
            x for key, x in (settings.get(patterns) or {}).items() if re.match(rf"(.*\.)?({key})$", module)
        )
        return next(own, settings.get(usual, 8))

    rank = value("rank_pattern", "r")
    return value("alpha_pattern", "lora_alpha") / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _weight(
    base: LazyArrays, module: str, factors: Mapping[str, np.ndarray], scale: float, origin: object
) -> np.ndarray:
    weight = base[f"{module}.weight"].astype(np.float32)
    if "lora_embedding_A" in factors:
        up, down = factors["lora_embedding_A"].T, factors["lora_embedding_B"].T
    else:
        up, down = factors["lora_B.weight"], factors["lora_A.weight"]
    if up.shape[1] != len(down) or (len(up), *down.shape[1:]) != weight.shape:
        raise unmergeable(origin, f"its factors do not fit {module}, whose shape is {weight.shape}")
    # A convolution's second factor has a kernel of one frame, so it is a matrix too.
    rows = weight.reshape(len(up), -1) + scale * (up.reshape(len(up), -1) @ down.reshape(len(down), -1))
    if "lora_magnitude_vector" in factors:  # DoRA learns each row's length apart from its direction.
        rows *= factors["lora_magnitude_vector"].reshape(-1, 1) / np.linalg.norm(rows, axis=1, keepdims=True)
    return rows.reshape(weight.shape)


def _bias(base: LazyArrays, module: str, addition: np.ndarray) -> np.ndarray:
    return base[f"{module}.bias"].astype(np.float32) + addition
