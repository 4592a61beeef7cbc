"""Converting and checking the arguments that the losses share."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.layers import one_of

_AXES = {
    "B": "batch size",
    "T": "number of frames",
    "U": "number of label positions (U in labels, U+1 elsewhere)",
    "V": "vocabulary size",
    "J": "joint width",
    "D": "number of durations",
}


class Targets(NamedTuple):
    """Labels `[B, U]`, frame counts `[B]`, label counts `[B]` and the blank id, all int32.

    The other fields say what kind of transducer scores them; see `joint_rnnt_loss`.
    """

    labels: tf.Tensor
    frames: tf.Tensor
    counts: tf.Tensor
    blank: tf.Tensor
    monotonic: bool = False
    durations: tuple[int, ...] = ()
    sigma: float = 0.0
    activation: str = "tanh"

    def next_labels(self, vocabulary: tf.Tensor) -> tf.Tensor:
        """`[B, U+1]`: the label that follows each position; the blank where no usable one does."""
        labels = tf.pad(self.labels, [[0, 0], [0, 1]])
        real = within(self.counts, tf.shape(labels)[1])
        return tf.where(real & (labels >= 0) & (labels < vocabulary), labels, self.blank)

    def flag_invalid(self, loss: tf.Tensor, frames: tf.Tensor, vocabulary: tf.Tensor) -> tf.Tensor:
        """Make NaN of the rows that an eager call would refuse, since a graph cannot raise."""
        width = tf.shape(self.labels)[1]
        usable = tf.not_equal(self.next_labels(vocabulary), self.blank)
        valid = tf.reduce_all(usable | ~within(self.counts, width + 1), axis=1)
        valid &= (self.frames >= 0) & (self.frames <= frames) & (self.counts >= 0)
        return tf.where(valid, loss, float("nan"))


def within(lengths: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`[B, size]`: true before each row's length."""
    return tf.range(size) < lengths[:, None]


def checked_durations(durations: Sequence[int], sigma: float) -> tuple[int, ...]:
    values = np.asarray(durations)
    whole = values.ndim == 1 and values.dtype.kind in "iu"
    if not whole or len(set(values)) < len(values) or (values < 0).any() or not values.any():
        raise ValueError(
            f"durations is {durations!r}, but must list different whole numbers of frames, none negative "
            "and at least one above 0, such as [0, 1, 2, 3, 4]."
        )
    if not 0 <= sigma < math.inf:
        raise ValueError(f"sigma is {sigma}, but must be a finite number of at least 0.")
    return tuple(values.tolist())


def checked_kind(
    monotonic: bool, durations: Sequence[int] | None, sigma: float, activation: str
) -> dict[str, Any]:
    """The fields of `Targets` that say what kind of transducer it is."""
    if durations is None and sigma:
        raise ValueError(f"sigma is {sigma}, but only a TDT has one: give durations too.")
    if durations is not None and monotonic:
        raise ValueError(
            "monotonic and durations are both set. For a monotonic TDT, leave 0 out of durations."
        )
    return {
        "monotonic": monotonic,
        "durations": () if durations is None else checked_durations(durations, sigma),
        "sigma": float(sigma),
        "activation": one_of("activation", activation, ("tanh", "relu")),
    }


def checked(
    scores: dict[str, tuple[Any, str]],
    labels: Any,
    logit_lengths: Any,
    label_lengths: Any,
    blank: int,
    durations: tuple[int, ...] = (),
) -> tuple[list[tf.Tensor], Targets]:
    """Turn a loss's arguments into tensors. Check their shapes and, in an eager call, their values.

    `scores` maps the name of each floating-point argument to its value and its axes, as in "B, T, V".
    """
    integers = {
        "labels": (labels, "B, U"),
        "logit_lengths": (logit_lengths, "B"),
        "label_lengths": (label_lengths, "B"),
    }
    tensors, sizes = {}, {"D": (len(durations), f"durations = {list(durations)}")}
    surplus = {"U+1": 1, "V+D": len(durations)}
    for name, (value, axes) in (scores | integers).items():
        tensor = tf.convert_to_tensor(value)
        if name in scores and not tensor.dtype.is_floating:
            raise ValueError(f"{name} must hold floating-point numbers, not {tensor.dtype.name}.")
        # An empty list has no integer in it to give it a type.
        if name in integers and not tensor.dtype.is_integer and tensor.shape.num_elements() != 0:
            raise ValueError(f"{name} must hold integers, not {tensor.dtype.name}.")
        tensors[name] = _check_shape(name, tensor, axes, sizes, surplus)

    known = {axis: size for axis, (size, _) in sizes.items()}
    if known.get("T") == 0:
        raise ValueError(f"{sizes['T'][1]} has no frames. Pad it to at least one; lengths may be 0.")
    blank = operator.index(blank)
    if "V" in known and not -known["V"] <= blank < known["V"]:
        raise ValueError(f"blank is {blank}, but the vocabulary has only {known['V']} entries.")
    if blank < 0:
        last_axes = {name: axes.rpartition(" ")[2] for name, (_, axes) in scores.items()}
        source, axis = next((name, axis) for name, axis in last_axes.items() if axis.startswith("V"))
        blank += known["V"] if "V" in known else tf.shape(tensors[source])[-1] - surplus.get(axis, 0)
    if tf.executing_eagerly():
        _check_values({name: tensors[name].numpy() for name in integers}, known, blank)
    labels, frames, counts = (tf.cast(tensors[name], tf.int32) for name in integers)
    targets = Targets(labels, frames, counts, tf.convert_to_tensor(blank), durations=durations)
    return [tensors[name] for name in scores], targets


def _check_shape(
    name: str, tensor: tf.Tensor, axes: str, sizes: dict[str, tuple[int, str]], surplus: dict[str, int]
) -> tf.Tensor:
    """Compare a tensor with the `sizes` seen so far, and add its own to them."""
    layout = axes.split(", ")
    if tensor.shape.rank is None:
        return tf.ensure_shape(tensor, [None] * len(layout))
    if tensor.shape.rank != len(layout):
        raise ValueError(f"{name} must have the shape [{axes}], not {tensor.shape.as_list()}.")
    described = f"{name} [{axes}] = {tensor.shape.as_list()}"
    for axis, size in zip(layout, tensor.shape, strict=True):
        if size is not None:
            size -= surplus.get(axis, 0)
            expected, source = sizes.setdefault(axis[0], (size, described))
            if size != expected:
                raise ValueError(f"{described} and {source} disagree on the {_AXES[axis[0]]}.")
    return tensor


def _check_values(arrays: dict[str, np.ndarray], sizes: dict[str, int], blank: int) -> None:
    for name, axis, unit in (("logit_lengths", "T", "frames"), ("label_lengths", "U", "labels")):
        lengths = arrays[name]
        for row in np.flatnonzero((lengths < 0) | (lengths > sizes[axis])):
            raise ValueError(
                f"{name}[{row}] is {lengths[row]}, but must be from 0 to {sizes[axis]}, "
                f"the number of {unit} that a row has room for."
            )
    labels = arrays["labels"]
    real = np.arange(sizes["U"]) < arrays["label_lengths"][:, None]
    for row, column in np.argwhere(real & ((labels < 0) | (labels >= sizes["V"]) | (labels == blank))):
        raise ValueError(
            f"labels[{row}, {column}] is {labels[row, column]}, but a label must be from 0 to "
            f"{sizes['V'] - 1} and not the blank ({blank}). Check blank and label_lengths."
        )
