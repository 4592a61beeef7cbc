"""From a model to a checked export."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from asrkit._console import log
from asrkit._files import atomic_folder, sync
from asrkit.decoding import streaming_obstacle
from asrkit.errors import ConfigError, ModelError
from asrkit.export._check import Agreement, check_export, trial_audio
from asrkit.export._litert import litert_obstacle, write_litert
from asrkit.export._savedmodel import write_savedmodel
from asrkit.inference import (
    LITERT,
    SAVEDMODEL,
    Manifest,
    ModelBackend,
    apparent_format,
    choose_head,
    frames_in_chunk,
    has_manifest,
    litert_interpreter,
    write_manifest,
)
from asrkit.models import SpeechModel, build_model, describe_model
from asrkit.store import assign_weights, weight_values
from asrkit.text import Tokenizer

_SAVEDMODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}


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
        format: "savedmodel", a folder; or "litert", a file.
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        int8: For LiteRT: store the large weights in 8 bits, but for the front end's.
        chunk_ms: How much audio a stream takes at a time; by default, what the model was trained for.
        check: Recordings to compare on, besides synthetic speech.
    """
    check_request(out, format, int8)
    manifest = _describe(model, format, choose_head(model, head), int8, chunk_ms)
    if format == LITERT and (obstacle := litert_obstacle(model, manifest)):
        raise ModelError(f"This model cannot be exported for LiteRT: {obstacle}.")
    waveforms = trial_audio(model, check)
    write, staged = (write_litert, _atomic_file) if format == LITERT else (write_savedmodel, atomic_folder)
    model = _in_float32(model)
    try:
        with staged(_resolved(out)) as partial:
            log.info("Writing the export")
            write(model, tokenizer.piece_bytes(), manifest, partial)
            write_manifest(partial, manifest, tokenizer)
            log.info("Reloading it, and comparing it with the model")
            return check_export(partial, model, waveforms)
    except (OSError, tf.errors.OpError) as error:  # TensorFlow reports a full disk as the latter.
        raise ModelError(f"The export cannot be written to {out}: {error}.") from error


def check_request(out: str | os.PathLike[str], format: str, int8: bool) -> None:
    """Refuse what can be refused before a model is loaded."""
    if format not in (SAVEDMODEL, LITERT):
        raise ConfigError(f"The format is {format!r}. Choose {SAVEDMODEL} or {LITERT}.")
    if int8 and format != LITERT:
        raise ConfigError("8-bit weights are for LiteRT. Use --format litert, or leave out --int8.")
    if format == LITERT:
        litert_interpreter()
    try:
        _check_target(_resolved(out), format)
    except OSError as error:
        raise ModelError(f"The export cannot be written to {out}: {error}.") from error


def _resolved(out: str | os.PathLike[str]) -> Path:
    return Path(out).expanduser().resolve()


def _check_target(path: Path, format: str) -> None:
    if format == LITERT and path.is_dir():
        raise ModelError(f"{path} is a folder. A LiteRT export is one file, such as {path / 'model.tflite'}.")
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    if not path.exists() or (path.is_dir() and not entries):
        return
    if apparent_format(path) != format or not has_manifest(path):
        raise ModelError(f"{path} exists and is not a {format} export of asrkit's. Choose another path.")
    if others := sorted(entries - _SAVEDMODEL_ENTRIES):
        raise ModelError(
            f"{path} also holds {others[0]}, which would be lost. Move it, or choose another path."
        )


def _describe(model: SpeechModel, format: str, head: str, int8: bool, chunk_ms: float | None) -> Manifest:
    original = ModelBackend(model, head)
    obstacle = streaming_obstacle(model, model.heads[head])
    frames = model.encoder.stream_chunk
    if chunk_ms is not None:
        if obstacle:
            raise ModelError(f"This model cannot stream: {obstacle}. Leave out --chunk-ms.")
        frames = frames_in_chunk(chunk_ms, 1000 * original.frame_seconds)
    prompt = model.heads[head].prompt_options()
    return Manifest(
        format=format,
        weights="int8" if int8 else "float32",
        head=head,
        language=prompt.get("language"),
        task=prompt.get("task"),
        sample_rate=original.sample_rate,
        frame_seconds=original.frame_seconds,
        max_samples=original.max_samples,
        longest_seconds=original.longest_seconds,
        has_word_times=original.has_word_times,
        chunk_samples=None if obstacle else frames * original.frame_samples,
        streaming_obstacle=obstacle,
    )


def _in_float32(model: SpeechModel) -> SpeechModel:
    """A model that was trained in mixed precision, as it would come back from its folder."""
    if all(part.compute_dtype == "float32" for part in (model.encoder, *model.heads.values())):
        return model
    wide = build_model(describe_model(model))
    assign_weights(wide, weight_values(model), "the model")
    return wide


@contextmanager
def _atomic_file(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()  # So that a folder that cannot be written is found before the conversion.
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
