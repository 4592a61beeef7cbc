"""Keeping an encoder's output, so that many searches of the same audio run the encoder once."""

import copy
import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.errors import DataError
from asrkit.inference._recognizer import Recognizer

Encode = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]


@contextmanager
def encoding_once(recognizer: Recognizer) -> Iterator[Recognizer]:
    """A copy of `recognizer` that encodes no batch twice. Meanwhile, the model's weights must not change.

    The output lies in a temporary folder, since an hour of it can take most of a gigabyte.
    """
    if recognizer.model is None:  # An export has no encoder apart from its search.
        yield recognizer
        return
    with tempfile.TemporaryDirectory(prefix="asrkit-encoded-") as folder:
        backend: Any = recognizer._backend
        yield with_encoder(recognizer, _kept_in(Path(folder), backend._encode_batch))


def with_encoder(recognizer: Recognizer, encode: Encode) -> Recognizer:
    """A copy of a model's recogniser that gets its encoder's output and lengths from `encode`."""
    backend: Any = copy.copy(recognizer._backend)
    backend._encode_batch = encode
    twin = copy.copy(recognizer)
    twin._backend = backend
    return twin


def _kept_in(folder: Path, encode: Encode) -> Encode:
    import tensorflow as tf

    known: dict[str, tuple[tf.DType, tf.Tensor]] = {}

    def encode_once(audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        key = hashlib.sha256(lengths.tobytes() + audio.tobytes()).hexdigest()
        if key in known:
            dtype, frames = known[key]
            return tf.io.parse_tensor((folder / key).read_bytes(), dtype), frames
        encoded, frames = encode(audio, lengths)
        try:
            (folder / key).write_bytes(tf.io.serialize_tensor(encoded).numpy())
        except OSError as error:
            raise DataError(
                f"{folder.parent} cannot hold the encoder's output: {error.strerror}. "
                "Set TMPDIR to a folder with more room, or use a smaller corpus."
            ) from error
        known[key] = encoded.dtype, frames
        return encoded, frames

    return encode_once
