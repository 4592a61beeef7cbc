"""A LiteRT file of built-in ops, for one utterance of any length or one stream."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from asrkit.decoding import greedy_search
from asrkit.errors import ModelError
from asrkit.export._signatures import Tensors, graph, save, single_outputs, streaming_signatures
from asrkit.inference import Manifest, muted
from asrkit.models import SpeechModel


def litert_obstacle(model: SpeechModel, manifest: Manifest) -> str | None:
    """Why the model cannot be exported as `manifest` describes, and the mend; or `None` if it can."""
    if model.heads[manifest.head].search == "attention":
        mend = "its CTC head (--head ctc), or " if model.ctc is not None else ""
        return f"that takes a CTC or transducer head, not an attention decoder. Use {mend}--format savedmodel"
    if manifest.weights == "int8" and model.frontend.has_constant_matrices:
        return f"8-bit weights would also round {type(model.frontend).__name__}. Leave out --int8"
    return None


def write_litert(model: SpeechModel, piece_bytes: Sequence[bytes], manifest: Manifest, path: Path) -> None:
    head, int8 = model.heads[manifest.head], manifest.weights == "int8"

    def exact_frontend(length: tf.Tensor) -> AbstractContextManager[Any]:
        # A product with 8-bit weights rounds its input too, which a power spectrum cannot bear. The converter
        # quantizes only constants, so these weights are multiplied by a 1 that it cannot foresee.
        if not int8:
            return nullcontext()
        one = tf.cast(length >= 0, tf.float32)
        return keras.StatelessScope([(weight, weight.value * one) for weight in model.frontend.weights])

    def serve(audio: tf.Tensor) -> Tensors:
        lengths = tf.shape(audio)
        with exact_frontend(lengths[0]):
            encoded, frames = model.encode(audio[None], lengths)
        outputs = single_outputs(greedy_search(head, encoded, frames), piece_bytes)
        # Not a slice, which the interpreter would refuse to hand over when it is empty.
        return outputs | {"encoded": tf.gather(encoded[0], tf.range(frames[0]))}

    signatures = {"serving_default": graph(serve, audio=tf.TensorSpec([None]))}
    signatures |= streaming_signatures(model, head, piece_bytes, manifest.chunk_samples, exact_frontend)
    with tempfile.TemporaryDirectory() as folder:
        save(signatures, Path(folder))
        path.write_bytes(_convert(folder, list(signatures), int8))


def _convert(folder: str, signatures: list[str], int8: bool) -> bytes:
    try:
        with muted():
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=signatures)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
            return converter.convert()
    except Exception as error:  # The converter's own class is private. Its message holds the whole graph.
        missing = sorted(set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error))))
        first_line = str(error).strip().partition("\n")[0][-300:]
        cause = f"it has no built-in op for {', '.join(missing)}" if missing else first_line
        raise ModelError(
            f"LiteRT cannot convert this model: {cause}. Use --format savedmodel, or see why with --verbose."
        ) from error
