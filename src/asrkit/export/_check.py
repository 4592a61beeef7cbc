"""Comparing an export, as it is read back from the disk, with its model.

The encoder's output is compared as numbers, so that the check bites even where nothing is recognised. The
model's search then runs on the export's encoder output, so that rounding there cannot tip a close decision.
An 8-bit export may tip some, and is compared with the float model from the samples to the labels.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jiwer
import numpy as np
import soundfile
import tensorflow as tf

from asrkit._console import log
from asrkit.audio import conform_audio, stream_audio
from asrkit.decoding import Decoded, Labels, greedy_search, unpack
from asrkit.errors import AudioError, ModelError
from asrkit.export._signatures import graph, portable
from asrkit.inference import SAVEDMODEL, ExportBackend, ModelBackend, labels_of, open_export
from asrkit.models import SpeechModel

# One length comes twice, since a runtime that has no need to resize its buffers may keep stale ones.
_TRIAL_SECONDS = 0.7313, 0.0431, 6.0, 2.3077, 2.3077
_LONGEST_RECORDING_SECONDS = 30
_RELATIVE_ERROR = {"float32": 2e-3, "int8": 0.2}
_LOG_PROB_ERROR = 5e-3
_INT8_EDIT_SHARE, _INT8_SPARE_EDITS = 0.25, 2
# In 8 bits, a sound export of a deep encoder has stray frames that are off by a quarter.
_FEW_FRAMES, _INT8_ERROR_IN_FEW_FRAMES = 16, 0.5


@dataclass(frozen=True)
class Agreement:
    """How an export compared with its model.

    Attributes:
        waveforms: How many were compared.
        encoder_error: The largest difference in the encoder's output, relative to that output's size.
        labels: How many the model found in them, whole and streamed.
        edits: The labels that the export changed, added or dropped. Only 8-bit weights are allowed any.
    """

    waveforms: int
    encoder_error: float
    labels: int
    edits: int


def trial_audio(model: SpeechModel, recordings: Sequence[str | os.PathLike[str]]) -> list[np.ndarray]:
    """Stretches of the quickstart's synthetic words, then the beginning of each recording."""
    rate = model.sample_rate
    with (resources.files("asrkit.quickstart") / "words.opus").open("rb") as file:
        with soundfile.SoundFile(file) as bank:
            words = bank.read(round(sum(_TRIAL_SECONDS) * bank.samplerate), "float32")
        words = conform_audio(words, bank.samplerate, sample_rate=rate)
    words = words + np.random.default_rng(0).normal(0, 1e-3, len(words)).astype(np.float32)
    waveforms = np.split(words, np.cumsum([int(seconds * rate) for seconds in _TRIAL_SECONDS]))[:-1]
    longest = model.frontend.max_samples or _LONGEST_RECORDING_SECONDS * rate
    for path in recordings:
        audio = np.empty(0, np.float32)
        for block in stream_audio(path, sample_rate=rate):
            if len(audio := np.concatenate([audio, block])) >= longest:
                break
        if not len(audio):
            raise AudioError(f"{path} holds no samples to compare on. Give another recording.")
        waveforms.append(audio)
    return [audio[:longest] for audio in waveforms]


def check_export(path: Path, model: SpeechModel, waveforms: Sequence[np.ndarray]) -> Agreement:
    """Raise ModelError unless the export at `path` does what `model` does."""
    return compare(lambda: open_export(path), model, waveforms)


def compare(
    load: Callable[[], ExportBackend], model: SpeechModel, waveforms: Sequence[np.ndarray]
) -> Agreement:
    """As `check_export`, for the export that `load` gives."""
    with tf.device("/cpu:0"), portable():  # A GPU would round differently.
        try:
            comparison = _Comparison(load(), model)
        except ModelError as error:
            raise _failure(f"it cannot be loaded ({error.__cause__ or error})") from error
        try:
            for audio in waveforms:
                comparison.whole(audio)
            comparison.stream(waveforms[-1])
        except (RuntimeError, ValueError, tf.errors.OpError) as error:
            raise _failure(f"it cannot be run ({str(error).strip()})") from error
    labels, edits = comparison.labels, comparison.edits
    if edits > _INT8_EDIT_SHARE * labels + _INT8_SPARE_EDITS:
        raise comparison.mismatch(f"{edits} of {labels} labels differ")
    if not labels:
        log.warning(
            "The model recognised nothing in the trial audio, so its search was compared only on silence. "
            "Add a recording that it understands: --check FILE."
        )
    return Agreement(len(waveforms), comparison.encoder_error, labels, edits)


def _failure(cause: str, fix: str = "") -> ModelError:
    return ModelError(f"The export failed its comparison with the model, and was not kept: {cause}.{fix}")


class _Comparison:
    def __init__(self, export: ExportBackend, model: SpeechModel) -> None:
        self._export, self._model = export, model
        self._exact = export.manifest.weights == "float32"
        self.encoder_error, self.labels, self.edits = 0.0, 0, 0

        def encode(audio: tf.Tensor) -> tf.Tensor:
            encoded, frames = model.encode(audio[None], tf.shape(audio))
            return encoded[0, : frames[0]]

        def search(encoded: tf.Tensor) -> Labels:
            return greedy_search(model.heads[export.manifest.head], encoded[None], tf.shape(encoded)[:1])

        self._encode = graph(encode, audio=tf.TensorSpec([None]))
        self._search = graph(search, encoded=tf.TensorSpec([None, model.encoder.output_dim]))

    def mismatch(self, cause: str) -> ModelError:
        return _failure(cause, "" if self._exact else " Try without --int8.")

    def whole(self, audio: np.ndarray) -> None:
        place = f"on {len(audio) / self._export.sample_rate:.2f} s of audio"
        wanted = self._encode(audio).numpy()
        if not np.isfinite(wanted).all():
            raise ModelError("The model's encoder gives NaN or infinity. Export another model.")
        encoded, labels, text = self._recognize(audio)
        limit = None if self._exact or len(wanted) >= _FEW_FRAMES else _INT8_ERROR_IN_FEW_FRAMES
        error = self._compare_arrays(encoded, wanted, f"{place}, the encoder's output", limit)
        self.encoder_error = max(self.encoder_error, error)
        self._compare_labels(labels, unpack(self._search(encoded if self._exact else wanted))[0], place)
        if text != (spelled := self._export.tokenizer.decode(labels.ids)):
            raise self.mismatch(f"{place}, it writes {text!r} for {spelled!r}")

    def stream(self, audio: np.ndarray) -> None:
        """Each step of the model's starts from the export's state, so that differences do not add up."""
        if self._export.manifest.chunk_samples is None:
            return
        size, state, step, _ = self._export.streamer(None)
        original = ModelBackend(self._model, self._export.manifest.head)
        _, given, wanted_step, _ = original.streamer(size // original.frame_samples)
        for start in range(0, len(audio), size):
            place, chunk = f"{start / original.sample_rate:.2f} s into a stream", audio[start : start + size]
            padded = np.pad(chunk, (0, size - len(chunk)))
            labels, state = step(padded, len(chunk), state)
            wanted_labels, wanted_state = wanted_step(padded, len(chunk), given)
            self._compare_labels(labels, wanted_labels, place)
            for name, wanted in wanted_state.items():
                if self._exact or not name.startswith("search"):  # It follows the labels, which may differ.
                    self._compare_arrays(state[name], wanted.numpy(), f"{place}, the state {name}")
            given = {name: state[name] for name in wanted_state}

    def _recognize(self, audio: np.ndarray) -> tuple[np.ndarray, Decoded, str]:
        """The export's encoder output, labels and text."""
        if self._export.manifest.format != SAVEDMODEL:
            outputs = self._export.run("serving_default", audio=audio)
            text = " ".join(outputs["utf8"].tobytes().decode(errors="replace").split())
            return outputs["encoded"], labels_of(outputs), text
        padded = np.pad(audio, (0, 333), constant_values=np.nan)[None]
        outputs = self._export.run("details", audio=padded, lengths=np.array([len(audio)], np.int32))
        labels = unpack(Labels(*map(outputs.get, Labels._fields)))[0]
        return outputs["encoded"][0, : outputs["encoded_lengths"][0]], labels, outputs["text"][0].decode()

    def _compare_arrays(
        self, found: np.ndarray, wanted: np.ndarray, what: str, limit: float | None = None
    ) -> float:
        if found.shape != wanted.shape:
            raise self.mismatch(f"{what} has the shape {found.shape}, not {wanted.shape}")
        error = float(np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) + 1e-6))
        if not error <= (limit or _RELATIVE_ERROR[self._export.manifest.weights]):
            raise self.mismatch(f"{what} is off by {error:.1%}")
        return error

    def _compare_labels(self, found: Decoded, wanted: Decoded, place: str) -> None:
        self.labels += len(wanted.ids)
        if not self._exact:
            ours, theirs = (" ".join(map(str, ["start", *x.ids])) for x in (found, wanted))
            counts = jiwer.process_words(theirs, ours)
            self.edits += counts.substitutions + counts.deletions + counts.insertions
        elif found.ids != wanted.ids:
            texts = [self._export.tokenizer.decode(x.ids) for x in (found, wanted)]
            raise self.mismatch(f"{place}, it hears {texts[0]!r} where the model hears {texts[1]!r}")
        elif found.frames != wanted.frames or not np.allclose(
            found.log_probs, wanted.log_probs, rtol=0, atol=_LOG_PROB_ERROR
        ):
            raise self.mismatch(f"{place}, its labels have other times or probabilities")
