"""The graph code that the formats share."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.decoding import Labels, greedy_search, stream_state, stream_step
from asrkit.errors import ModelError
from asrkit.models import Head, SpeechModel
from asrkit.runtime import graph_options

Tensors = dict[str, tf.Tensor]


def portable() -> AbstractContextManager[None]:
    """Build graphs of plain ops, with no XLA and no cuDNN, so that they run wherever they are taken."""
    return graph_options(xla=False, target="cpu")


def graph(function: Callable[..., Any], **inputs: tf.TensorSpec) -> Any:
    """A `tf.function` with named inputs."""

    def traced(*tensors: tf.Tensor) -> Any:
        with portable():
            return function(**dict(zip(inputs, tensors, strict=True)))

    traced.__name__ = function.__name__
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]
    return tf.function(traced, input_signature=specs, autograph=False)


def refuse_python(trace: Any) -> None:
    """A call into Python would pass the comparison in this process, and fail in any other."""
    definition = trace.graph.as_graph_def()
    for node in itertools.chain(definition.node, *(f.node_def for f in definition.library.function)):
        if "PyFunc" in node.op:
            raise ModelError(
                f"The model cannot be exported, since it calls Python at {node.name}. "
                "Write that part in TensorFlow ops."
            )


def save(signatures: dict[str, Any], folder: Path, **methods: Any) -> None:
    """Write functions as a SavedModel, with only the weights that they read and none of the Keras objects."""
    traces = [function.get_concrete_function() for function in signatures.values()]
    refuse_python(traces[0])
    module = tf.Module()
    module.weights = list({id(weight): weight for trace in traces for weight in trace.variables}.values())
    for name, method in methods.items():
        setattr(module, name, method)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)


def single_outputs(labels: Labels, piece_bytes: Sequence[bytes]) -> Tensors:
    """The only row of `labels`, and its text as `utf8` bytes, since few runtimes join strings."""
    sizes = np.array(list(map(len, piece_bytes)))
    table = np.zeros((len(sizes), sizes.max()), np.uint8)
    used = np.arange(sizes.max()) < sizes[:, None]
    table[used] = np.frombuffer(b"".join(piece_bytes), np.uint8)
    ids = tf.reshape(labels.ids, [-1])
    letters, kept = (tf.reshape(tf.gather(x, ids), [-1]) for x in (table, used))
    return {
        "ids": ids,
        "frames": tf.reshape(labels.frames, [-1]),
        "log_probs": tf.reshape(labels.log_probs, [-1]),
        "utf8": tf.gather(letters, tf.reshape(tf.where(kept), [-1])),
    }


def recognize_one(model: SpeechModel, head: Head, piece_bytes: Sequence[bytes], audio: tf.Tensor) -> Tensors:
    """`single_outputs` for the samples `[S]` of one utterance, and its `encoded` `[T, D]`."""
    encoded, frames = model.encode(audio[None], tf.shape(audio))
    outputs = single_outputs(greedy_search(head, encoded, frames), piece_bytes)
    # Not a slice, which LiteRT's interpreter would refuse to hand over when it is empty.
    return outputs | {"encoded": tf.gather(encoded[0], tf.range(frames[0]))}


def step_one(
    model: SpeechModel,
    head: Head,
    piece_bytes: Sequence[bytes],
    audio: tf.Tensor,
    length: tf.Tensor,
    state: Tensors,
) -> tuple[Tensors, Tensors]:
    """`single_outputs` for the next chunk `[S]` of one stream, and the next state."""
    labels, after = stream_step(model, head, audio[None], length[None], state)
    shaped = {name: tf.reshape(after[name], x.shape) for name, x in state.items()}
    return single_outputs(labels, piece_bytes), shaped


def streaming_signatures(
    model: SpeechModel,
    head: Head,
    piece_bytes: Sequence[bytes],
    chunk_samples: int | None,
    scope: Callable[[tf.Tensor], AbstractContextManager[Any]] = nullcontext,
) -> dict[str, Any]:
    """`stream_start` and `stream_step`, if there is a chunk size. A step is traced in `scope(length)`."""
    if chunk_samples is None:
        return {}
    with portable():
        first = stream_state(model, head, 1)

    def start() -> Tensors:
        return {name: tf.constant(x.numpy()) for name, x in first.items()}

    def step(audio: tf.Tensor, length: tf.Tensor, **state: tf.Tensor) -> Tensors:
        with scope(length):
            labels, state = step_one(model, head, piece_bytes, audio, length, state)
        return labels | state

    chunk = {"audio": tf.TensorSpec([chunk_samples]), "length": tf.TensorSpec([], tf.int32)}
    state = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in first.items()}
    return {"stream_start": graph(start), "stream_step": graph(step, **chunk, **state)}
