"""A model as plain data, and back. A spec maps each part's name to its `type` and keyword arguments."""

from asrkit.encoders import Encoder
from asrkit.errors import AsrkitError, ModelError
from asrkit.layers import SpecAugment
from asrkit.models._model import SpeechModel
from asrkit.models._parts import PARTS, Spec, build_part, describe_part


def build_model(spec: Spec, *, precision: str = "float32", augment: SpecAugment | None = None) -> SpeechModel:
    """A model with fresh weights. Custom parts are imported, so the caller must trust them."""
    try:
        parts = {name: build_part(name, part, precision) for name, part in spec.items()}
        own_heads = {name: parts.pop(name) for name in spec if name not in PARTS}
        return SpeechModel(augment=augment, heads=own_heads, **parts)
    except ValueError as error:
        if isinstance(error, AsrkitError):
            raise
        raise ModelError(f"The model cannot be built as set: {error}.") from error


def describe_model(model: SpeechModel) -> Spec:
    """The spec that builds `model` again, with every default spelled out, so that defaults may change."""
    return {name: describe_part(name, part) for name, part in model.parts.items()}


def as_trained(spec: Spec) -> Spec:
    """The spec of a model that has been trained. More training must not take it through its warm-up again."""
    cls = PARTS["encoder"].get(spec["encoder"]["type"], Encoder)
    return spec | {"encoder": spec["encoder"] | (cls.trained_arguments() if issubclass(cls, Encoder) else {})}
