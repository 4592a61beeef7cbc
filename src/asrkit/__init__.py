"""End-to-end speech recognition for TensorFlow 2 and Keras 3.

`asrkit.load` and the subpackages are imported at first use, so `import asrkit` does not load TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asrkit.inference import load

__all__ = ["load"]
__version__ = "0.1.0"

_SUBPACKAGES = {
    *("audio", "config", "corpora", "data", "decoding", "encoders", "errors"),
    *("export", "finetuning", "inference", "labelling", "layers", "losses", "models"),
    *("runtime", "scoring", "serving", "store", "text", "training"),
}


def __getattr__(name: str) -> Any:
    if name == "load":
        return importlib.import_module("asrkit.inference").load
    if name in _SUBPACKAGES:
        return importlib.import_module(f"asrkit.{name}")
    raise AttributeError(f"module 'asrkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__", *_SUBPACKAGES])
