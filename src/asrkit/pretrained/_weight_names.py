"""Tables between asrkit's weights and PyTorch's tensors. One table both imports and exports."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from asrkit.errors import ModelError
from asrkit.pretrained._arrays import LazyArrays
from asrkit.pretrained._checkpoint import CONFIG


@dataclasses.dataclass(frozen=True)
class Link:
    """One of asrkit's weights, and the published tensors that lie side by side in it.

    Attributes:
        transposed: Whether their axes are in the opposite order, as in dense layers and convolutions.
        zero_if_absent: Those of them that a checkpoint may lack, because they change no result.
        rows: Its share of a tensor that several weights are cut from. The table lists those in order.
    """

    ours: str
    theirs: Sequence[str]
    transposed: bool = False
    zero_if_absent: Sequence[str] = ()
    rows: slice | None = None

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        joined = tensors[0] if len(tensors) == 1 else np.concatenate(tensors)
        return joined.T if self.transposed else joined

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return np.split(weight.T if self.transposed else weight, len(self.theirs))


def norm(ours: str, theirs: str) -> list[Link]:
    return [Link(f"{ours}/scale", [f"{theirs}.weight"]), Link(f"{ours}/bias", [f"{theirs}.bias"])]


def linear(ours: str, theirs: str, *, bias: bool = True) -> list[Link]:
    """A dense layer or a convolution."""
    kernel = Link(f"{ours}/kernel", [f"{theirs}.weight"], transposed=True)
    return [kernel, Link(f"{ours}/bias", [f"{theirs}.bias"])] if bias else [kernel]


def projections(ours: str, theirs: str, letters: str, *, bias: bool = True) -> list[Link]:
    """Some of an attention layer's `q`, `k` and `v` projections, as one dense layer."""
    names = [f"{theirs}.{letter}_proj" for letter in letters]
    table = [Link(f"{ours}/kernel", [f"{name}.weight" for name in names], transposed=True)]
    if bias:
        # A key's bias moves all of a query's scores alike, so a model may have none.
        optional = [f"{theirs}.k_proj.bias"]
        table.append(Link(f"{ours}/bias", [f"{name}.bias" for name in names], zero_if_absent=optional))
    return table


def import_weights(
    table: Iterable[Link], tensors: Mapping[str, np.ndarray], origin: str, unused: Sequence[str] = ()
) -> LazyArrays:
    """asrkit's weights, each made from `tensors` when it is asked for.

    A tensor that is left over would mean another computation, unless it matches a pattern in `unused`.
    """
    readers, left = {}, set(tensors)
    for link in table:
        if missing := sorted(set(link.theirs) - tensors.keys() - set(link.zero_if_absent)):
            raise ModelError(
                f"{origin} lacks the tensor {missing[0]}, which its {CONFIG} calls for. "
                "Copy or download the model again."
            )
        readers[link.ours] = functools.partial(_imported, link, tensors, origin)
        left -= set(link.theirs)
    if extra := sorted(name for name in left if not any(fnmatchcase(name, pattern) for pattern in unused)):
        raise ModelError(
            f"{origin} has {len(extra)} tensor(s) that its {CONFIG} does not call for, such as "
            f"{extra[0]}. Check that both files belong to the same model."
        )
    return LazyArrays(readers)


def _imported(link: Link, tensors: Mapping[str, np.ndarray], origin: str) -> np.ndarray:
    found = {name: tensors[name].astype(np.float32, copy=False) for name in link.theirs if name in tensors}
    shape = next(iter(found.values())).shape
    parts = [found[name] if name in found else np.zeros(shape, np.float32) for name in link.theirs]
    try:
        return link.join([part[link.rows] for part in parts] if link.rows else parts)
    except ValueError as error:
        shapes = " and ".join(f"{name} has the shape {tensor.shape}" for name, tensor in found.items())
        raise ModelError(
            f"In {origin}, {shapes}, which does not fit its {CONFIG}. "
            "Check that both files belong to the same model."
        ) from error


def export_weights(table: Iterable[Link], weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The tensors that `import_weights` turns into `weights`."""
    tensors: dict[str, np.ndarray] = {}
    for link in table:
        for name, tensor in zip(link.theirs, link.split(weights[link.ours]), strict=True):
            tensors[name] = np.concatenate([tensors[name], tensor]) if name in tensors else tensor
    return tensors
