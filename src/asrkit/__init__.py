"""End-to-end speech recognition for TensorFlow 2 and Keras 3.

`asrkit.load` and the subpackages are imported at first use, so `import asrkit` does not load TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asrkit.inference import load

__all__ = ["load"]
__version__ = "0.1.0"

_WITHOUT_TENSORFLOW = ("audio", "config", "corpora", "errors", "scoring", "text")
_WITH_TENSORFLOW = (
    "data",
    "decoding",
    "encoders",
    "export",
    "inference",
    "layers",
    "losses",
    "models",
    "runtime",
    "store",
    "training",
)


def __getattr__(name: str) -> Any:
    if name == "load":
        return __getattr__("inference").load
    if name in _WITH_TENSORFLOW:
        importlib.import_module("asrkit._tensorflow").import_quietly()
    elif name not in _WITHOUT_TENSORFLOW:
        raise AttributeError(f"module 'asrkit' has no attribute {name!r}")
    return importlib.import_module(f"asrkit.{name}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__", *_WITHOUT_TENSORFLOW, *_WITH_TENSORFLOW])
