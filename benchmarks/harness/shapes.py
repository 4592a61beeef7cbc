"""The work that every contestant is given."""

from types import SimpleNamespace

import numpy as np

JOINT = SimpleNamespace(batch=4, frames=440, labels=100, vocabulary=500, width=512, band=5)
CTC = SimpleNamespace(batch=16, frames=400, labels=100, vocabulary=1024)

# The Conformer-S transducer of Gulati et al. 2020, on 4 × 10 s of speech.
UPDATE = SimpleNamespace(
    batch=4, samples=160_000, labels=40, vocabulary=1024, mels=80, blocks=16, width=144, heads=4,
    kernel=31, dropout=0.1, predictor=320, joint=320, parameters=10.3e6,
)  # fmt: skip

PEAK_SIZE = 4000  # Rows of a power of two collide in a CPU's cache, and would understate the peak.
PEAK_FLOP = 2 * PEAK_SIZE**3


def joint_inputs() -> list[np.ndarray]:
    """encoded, predicted, kernel and bias, scaled as in an untrained model."""
    s = JOINT
    encoded, predicted, kernel = normal(
        (s.batch, s.frames, s.width), (s.batch, s.labels + 1, s.width), (s.width, s.vocabulary)
    )
    return [encoded, predicted, kernel / s.width**0.5, np.zeros(s.vocabulary, np.float32)]


def waveforms() -> np.ndarray:
    return 0.1 * normal((UPDATE.batch, UPDATE.samples))[0]


def normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def targets(shape: SimpleNamespace, frames: int) -> list[np.ndarray]:
    """Labels, frame counts and label counts. No row is padded; the blank is 0."""
    labels = np.random.default_rng(1).integers(1, shape.vocabulary, (shape.batch, shape.labels), np.int32)
    return [labels, np.full(shape.batch, frames, np.int32), np.full(shape.batch, shape.labels, np.int32)]


def check_parameters(count: int) -> None:
    if abs(count / UPDATE.parameters - 1) > 0.05:
        raise ValueError(f"The model has {count:,} parameters, not within 5% of {UPDATE.parameters:,.0f}.")


def joint_flop(positions: int) -> float:
    """One product of the joint network, on this many label positions at each frame."""
    return 2 * JOINT.batch * JOINT.frames * positions * JOINT.width * JOINT.vocabulary


def update_flop(*, positions: int, relative: bool) -> float:
    """The products of one update, forward and backward, with the joint on `positions` at each frame."""
    s, frames = UPDATE, UPDATE.samples // 640
    subsampling = s.mels // 4 * (10 * s.width**2 + 4 * 9 * s.width)
    block = (16 + 4 + 3) * s.width**2 + (2 + relative) * frames * s.width + s.kernel * s.width
    joint = s.joint * (s.width + positions * s.vocabulary)
    predictor = s.predictor * (8 * s.predictor + s.joint)
    return 3 * 2 * s.batch * (frames * (subsampling + s.blocks * block + joint) + (s.labels + 1) * predictor)
