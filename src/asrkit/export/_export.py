"""From a model to a checked export."""

import os
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from asrkit._ledger import RecordedOutput
from asrkit._tensorflow import collector_paused
from asrkit.errors import ConfigError, ModelError
from asrkit.export._check import Agreement
from asrkit.export._format import Format, Request
from asrkit.export._litert import LiteRT
from asrkit.export._onnx import Onnx
from asrkit.export._savedmodel import SavedModel
from asrkit.export._transformers import Transformers
from asrkit.inference import SAVEDMODEL, choose_head, weights_digest
from asrkit.models import SpeechModel
from asrkit.store import as_stored, build_stored, weight_values
from asrkit.text import Tokenizer

FORMATS: dict[str, Format] = {each.name: each for each in (SavedModel(), LiteRT(), Onnx(), Transformers())}


def export_model(
    model: SpeechModel,
    tokenizer: Tokenizer,
    out: str | os.PathLike[str],
    *,
    format: str = SAVEDMODEL,
    head: str | None = None,
    int8: bool = False,
    chunk_ms: float | None = None,
    check: Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
) -> Agreement:
    """Write an export, reload it, and compare it with `model`. Only if the two agree does it appear at `out`.

    It replaces an unedited export of the same weights, format and options, and nothing else.

    Args:
        format: "savedmodel" or "transformers", a folder; "litert" or "onnx", a file.
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        int8: For ONNX and LiteRT: store the large weights in 8 bits, but for the front end's.
        chunk_ms: How much audio a stream takes at a time; by default, what the model was trained for.
        check: Recordings to compare on, besides synthetic speech.
        overwrite: Replace whatever is at `out`. In a folder, files of other names stay.
    """
    output = check_request(out, format, int8, overwrite)
    request = Request(head=choose_head(model, head), int8=int8, chunk_ms=chunk_ms, check=check)
    output.inputs["model"] = weights_digest(model.named_weights()), tokenizer.pieces
    output.inputs["options"] = request.head, chunk_ms, model.heads[request.head].prompt_options()
    try:
        with output.writing() as aside, collector_paused():
            return FORMATS[format].export(_in_float32(model, tokenizer), tokenizer, aside, request)
    except tf.errors.OpError as error:  # So TensorFlow reports a full disk.
        raise ModelError(f"The export cannot be written to {out}: {error}.") from error


class _Export(RecordedOutput):
    error = ModelError


def check_request(out: str | os.PathLike[str], format: str, int8: bool, overwrite: bool) -> RecordedOutput:
    """Refuse what can be refused before a model is loaded, and give the place to write."""
    if format not in FORMATS:
        raise ConfigError(f"The format is {format!r}. Choose one of: {', '.join(FORMATS)}.")
    if int8 and not FORMATS[format].takes_int8:
        raise ConfigError(
            "8-bit weights are for --format onnx or litert. Use one of them, or leave out --int8."
        )
    kind, path = FORMATS[format], Path(out).expanduser().resolve()
    kind.check_installed()
    inputs = {"format": (format, int8)}
    output = _Export(
        out, inputs, is_folder=kind.is_folder, overwrite=overwrite, companions=kind.companions(path)
    )
    output.manifest = kind.entry_file or path.name
    output.check()
    return output


def _in_float32(model: SpeechModel, tokenizer: Tokenizer) -> SpeechModel:
    """A model that was trained in mixed precision, as it would come back from its folder."""
    if all(part.compute_dtype == "float32" for part in (model.encoder, *model.heads.values())):
        return model
    return build_stored(as_stored(model, weight_values(model), tokenizer), "the model")
