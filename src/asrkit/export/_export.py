"""From a model to a checked export."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from asrkit.errors import ConfigError, ModelError
from asrkit.export._check import Agreement
from asrkit.export._format import Format, Request
from asrkit.export._litert import LiteRT
from asrkit.export._onnx import Onnx
from asrkit.export._savedmodel import SavedModel
from asrkit.export._transformers import Transformers
from asrkit.inference import SAVEDMODEL, choose_head
from asrkit.models import SpeechModel, build_model, describe_model
from asrkit.store import assign_weights, weight_values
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
) -> Agreement:
    """Write an export, reload it, and compare it with `model`. Only if the two agree does it appear at `out`.

    It replaces an earlier export of the same format, and nothing else.

    Args:
        format: "savedmodel" or "transformers", a folder; "litert" or "onnx", a file.
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        int8: For LiteRT: store the large weights in 8 bits, but for the front end's.
        chunk_ms: How much audio a stream takes at a time; by default, what the model was trained for.
        check: Recordings to compare on, besides synthetic speech.
    """
    check_request(out, format, int8)
    request = Request(head=choose_head(model, head), int8=int8, chunk_ms=chunk_ms, check=check)
    try:
        return FORMATS[format].export(_in_float32(model), tokenizer, _resolved(out), request)
    except (OSError, tf.errors.OpError) as error:  # TensorFlow reports a full disk as the latter.
        raise ModelError(f"The export cannot be written to {out}: {error}.") from error


def check_request(out: str | os.PathLike[str], format: str, int8: bool) -> None:
    """Refuse what can be refused before a model is loaded."""
    if format not in FORMATS:
        raise ConfigError(f"The format is {format!r}. Choose one of: {', '.join(FORMATS)}.")
    if int8 and not FORMATS[format].takes_int8:
        raise ConfigError("8-bit weights are for LiteRT. Use --format litert, or leave out --int8.")
    FORMATS[format].check_installed()
    try:
        path = _resolved(out)
        FORMATS[format].check_target(path)
        _check_writable(path)
    except OSError as error:
        raise ModelError(
            f"The export cannot be written to {out}: {error.strerror or error}. Choose another path."
        ) from error


def _resolved(out: str | os.PathLike[str]) -> Path:
    return Path(out).expanduser().resolve()


def _check_writable(path: Path) -> None:
    """An export is made beside its place, in folders that may not exist yet."""
    nearest = next((folder for folder in path.parents if folder.exists()), path)
    tempfile.TemporaryFile(dir=nearest).close()


def _in_float32(model: SpeechModel) -> SpeechModel:
    """A model that was trained in mixed precision, as it would come back from its folder."""
    if all(part.compute_dtype == "float32" for part in (model.encoder, *model.heads.values())):
        return model
    wide = build_model(describe_model(model))
    assign_weights(wide, weight_values(model), "the model")
    wide.longest_seconds = model.longest_seconds
    return wide
