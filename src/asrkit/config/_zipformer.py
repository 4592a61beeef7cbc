"""A Zipformer's settings, and its sizes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from asrkit.config._section import PartSettings

_Stacks = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
_Frames = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]

_SMALLEST_CHUNK = 4  # It must hold the embedding's lookahead.
_ALL_SIZES = {
    "downsampling": (1, 2, 4, 8, 4, 2),
    "heads": (4, 4, 4, 8, 4, 4),
    "kernel_sizes": (31, 31, 15, 15, 15, 31),
}
_SIZES = {  # The paper's table 1. Stored models name them, so they never change.
    "small": {
        "layers": (2, 2, 2, 2, 2, 2),
        "dims": (192, 256, 256, 256, 256, 256),
        "feed_forward_dims": (512, 768, 768, 768, 768, 768),
        "unmasked_dims": (192, 192, 192, 192, 192, 192),
    },
    "medium": {
        "layers": (2, 2, 3, 4, 3, 2),
        "dims": (192, 256, 384, 512, 384, 256),
        "feed_forward_dims": (512, 768, 1024, 1536, 1024, 768),
        "unmasked_dims": (192, 192, 256, 256, 256, 192),
    },
    "large": {
        "layers": (2, 2, 4, 5, 4, 2),
        "dims": (192, 256, 512, 768, 512, 256),
        "feed_forward_dims": (512, 768, 1536, 2048, 1536, 768),
        "unmasked_dims": (192, 192, 256, 320, 256, 192),
    },
}


@dataclasses.dataclass(frozen=True)
class ZipformerShape:
    """The settings that have an entry for each stack, spelled out."""

    downsampling: Sequence[int]
    layers: Sequence[int]
    dims: Sequence[int]
    feed_forward_dims: Sequence[int]
    unmasked_dims: Sequence[int]
    heads: Sequence[int]
    kernel_sizes: Sequence[int]

    @classmethod
    def of(cls, size: str, **given: Sequence[int] | int | None) -> Self:
        """What is `None` comes from `size`, and a single number holds for every stack."""
        if size not in _SIZES:
            raise ValueError(f"size must be one of {', '.join(_SIZES)}, not {size!r}")
        values: dict[str, Any] = _ALL_SIZES | _SIZES[size] | {k: x for k, x in given.items() if x is not None}
        values = {name: (x,) if isinstance(x, int) else tuple(x) for name, x in values.items()}
        if given["dims"] is not None and given["unmasked_dims"] is None:
            values["unmasked_dims"] = tuple(3 * dim // 4 for dim in values["dims"])
        stacks = len(values["downsampling"])
        values = {name: x * stacks if len(x) == 1 else x for name, x in values.items()}
        if unfit := [name for name, entries in values.items() if len(entries) != stacks]:
            raise ValueError(f"downsampling has {stacks} stacks: set as many in {', '.join(unfit)}")
        if any(size % 2 == 0 for size in values["kernel_sizes"]):
            raise ValueError(f"kernel_sizes must be odd, unlike {list(values['kernel_sizes'])}")
        return cls(**values)

    @property
    def chunk_unit(self) -> int:
        """The fewest output frames that are a whole number of frames in every stack."""
        return math.lcm(2, *self.downsampling) // 2

    def check_frames(self, name: str, frames: Sequence[int]) -> None:
        if any(count % self.chunk_unit for count in frames):
            raise ValueError(
                f"for this downsampling, {name} must be multiples of {self.chunk_unit}, not {list(frames)}"
            )

    def check_chunks(self, chunk_sizes: Sequence[int], left_contexts: Sequence[int]) -> None:
        self.check_frames("chunk_sizes", chunk_sizes)
        self.check_frames("left_contexts", left_contexts)
        if chunk_sizes[0] < _SMALLEST_CHUNK or not left_contexts[0]:
            raise ValueError(
                "chunk_sizes and left_contexts must start with the values to stream with: a chunk of "
                f"at least {_SMALLEST_CHUNK}, and a context above 0"
            )


class ZipformerSettings(PartSettings):
    """Zipformer: stacks of blocks at several frame rates. A list has an entry for each stack; a single number
    holds for all."""

    type: Literal["zipformer"]
    size: Literal["small", "medium", "large"] = "medium"
    """The paper's S, M or L, with 22, 64 and 147 million weights. It fills in the lists that are not set."""
    downsampling: _Stacks | None = None
    """By how much each stack lowers the embedding's rate of 50 Hz."""
    layers: _Stacks | None = None
    """Blocks."""
    dims: _Stacks | None = None
    """Widths. The output has the greatest."""
    feed_forward_dims: _Stacks | None = None
    """Hidden width of a block's second feed-forward module. The others have 3/4 and 5/4 of it."""
    unmasked_dims: _Stacks | None = None
    """Channels that training never drops from a whole utterance. If `dims` is set, three quarters of it."""
    heads: _Stacks | None = None
    """Attention heads."""
    kernel_sizes: _Stacks | None = None
    """Frames that the depthwise convolutions span; odd."""
    query_dim: PositiveInt = 32
    """Width of a head's queries and keys."""
    value_dim: PositiveInt = 12
    """Width of a head's values."""
    position_query_dim: PositiveInt = 4
    """Width of the query with which a head reads distances."""
    position_dim: Annotated[PositiveInt, Field(multiple_of=2)] = 48
    """Width of a distance's embedding."""
    embedding_channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (8, 32, 128)
    """Channels of the embedding's three convolutions."""
    causal: bool = False
    """Attend and convolve in chunks, so that the model can stream."""
    chunk_sizes: _Frames = (8, 16, 32, 0)
    """If causal: chunk sizes in output frames (0: the whole utterance). Each training utterance draws one;
    streams use the first."""
    left_contexts: _Frames = (64, 32, 128, 0)
    """If causal: output frames before its chunk that a frame attends to (0: all), drawn and used likewise."""
    warmup_steps: NonNegativeInt = 4000
    """Updates over which its blocks join in. Its other schedules stretch with this; 0 skips them all."""

    @model_validator(mode="after")
    def _lists_fit_together(self) -> Self:
        names = {field.name for field in dataclasses.fields(ZipformerShape)}
        shape = ZipformerShape.of(self.size, **self.model_dump(include=names))
        if self.causal:
            shape.check_chunks(self.chunk_sizes, self.left_contexts)
        return self
