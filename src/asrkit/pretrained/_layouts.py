"""Links for kernels that PyTorch lays out in another way than by transposing."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from asrkit.pretrained._weight_names import Link, linear


def pointwise(ours: str, theirs: str, *, bias: bool) -> list[Link]:
    """A convolution of one tap, as a dense layer."""
    return squeezed(ours, theirs, axis=2, bias=bias)


def squeezed(ours: str, theirs: str, *, axis: int, bias: bool) -> list[Link]:
    _, *biases = linear(ours, theirs, bias=bias)
    return [_Squeezed(f"{ours}/kernel", [f"{theirs}.weight"], axis=axis), *biases]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Squeezed(Link):
    """A matrix that is published transposed, with one more axis, of size 1."""

    axis: int

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return tensors[0].squeeze(self.axis).T

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return [np.expand_dims(weight.T, self.axis)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Permuted(Link):
    """A kernel that has the published one's `axes`, in that order."""

    axes: tuple[int, ...]

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return tensors[0].transpose(self.axes)

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return [weight.transpose(np.argsort(self.axes))]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regrouped(Link):
    """A dense kernel whose published inputs are a grid of the shape `inputs` by rows, and ours by columns."""

    inputs: tuple[int, int]

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        (kernel,) = tensors
        return kernel.reshape(len(kernel), *self.inputs).swapaxes(1, 2).reshape(kernel.shape).T

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        kernel = weight.T
        return [kernel.reshape(len(kernel), *self.inputs[::-1]).swapaxes(1, 2).reshape(kernel.shape)]
