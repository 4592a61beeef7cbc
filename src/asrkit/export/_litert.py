"""A LiteRT file of built-in ops, for one utterance of any length or one stream."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from asrkit.errors import ModelError
from asrkit.export._graph_format import GraphFormat, refuse_attention
from asrkit.export._signatures import Tensors, graph, recognize_one, save, streaming_signatures
from asrkit.inference import LITERT, Manifest, import_runtime, muted, write_manifest
from asrkit.models import SpeechModel
from asrkit.text import Tokenizer


class LiteRT(GraphFormat):
    name, takes_int8 = LITERT, True

    def check_installed(self) -> None:
        import_runtime("ai_edge_litert.interpreter")

    def check_model(self, model: SpeechModel, manifest: Manifest) -> None:
        refuse_attention(model, manifest, "LiteRT")
        if manifest.weights == "int8" and model.frontend.has_constant_matrices:
            raise ModelError(
                "This model cannot be exported for LiteRT: 8-bit weights would also round "
                f"{type(model.frontend).__name__}. Leave out --int8."
            )

    def write(self, model: SpeechModel, tokenizer: Tokenizer, manifest: Manifest, path: Path) -> None:
        signatures = _signatures(model, tokenizer.piece_bytes(), manifest)
        with tempfile.TemporaryDirectory() as folder:
            save(signatures, Path(folder))
            path.write_bytes(_convert(folder, list(signatures), manifest.weights == "int8"))
        write_manifest(path, manifest, tokenizer)


def _signatures(model: SpeechModel, piece_bytes: Sequence[bytes], manifest: Manifest) -> dict[str, Any]:
    head, int8 = model.heads[manifest.head], manifest.weights == "int8"

    def exact_frontend(length: tf.Tensor) -> AbstractContextManager[Any]:
        # A product with 8-bit weights rounds its input too, which a power spectrum cannot bear. The converter
        # quantizes only constants, so these weights are multiplied by a 1 that it cannot foresee.
        if not int8:
            return nullcontext()
        one = tf.cast(length >= 0, tf.float32)
        return keras.StatelessScope([(weight, weight.value * one) for weight in model.frontend.weights])

    def serve(audio: tf.Tensor) -> Tensors:
        with exact_frontend(tf.shape(audio)[0]):
            return recognize_one(model, head, piece_bytes, audio)

    signatures = {"serving_default": graph(serve, audio=tf.TensorSpec([None]))}
    return signatures | streaming_signatures(model, head, piece_bytes, manifest.chunk_samples, exact_frontend)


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
