"""The backends of exports."""

import dataclasses
import os
import sys
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from asrkit.decoding import Decoded, Labels, align_ctc, unpack
from asrkit.errors import ModelError
from asrkit.inference._backend import Backend, Streamer
from asrkit.inference._manifest import LITERT, Manifest, read_manifest, unreadable
from asrkit.text import Tokenizer

Arrays = dict[str, np.ndarray]


class ExportBackend(Backend):
    """Runs the signatures that docs/export.md describes."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer) -> None:
        self.manifest, self.tokenizer = manifest, tokenizer
        self.sample_rate, self.frame_seconds = manifest.sample_rate, manifest.frame_seconds
        self.max_samples, self.longest_seconds = manifest.max_samples, manifest.longest_seconds
        self.has_word_times = manifest.has_word_times

    @abstractmethod
    def run(self, signature: str, **inputs: np.ndarray) -> Arrays: ...

    def streamer(self, chunk_frames: int | None) -> Streamer:
        samples = self.manifest.chunk_samples
        if samples is None:
            raise ModelError(f"This export cannot stream: {self.manifest.streaming_obstacle}.")
        if chunk_frames and chunk_frames * self.frame_samples != samples:
            raise ModelError(
                f"This export streams in chunks of {1000 * samples / self.sample_rate:g} ms. "
                "For another size, export the model again with --chunk-ms."
            )

        def step(audio: np.ndarray, length: int, state: Arrays) -> tuple[Decoded, Arrays]:
            outputs = self.run("stream_step", audio=audio, length=np.array(length, np.int32), **state)
            return labels_of(outputs), {name: outputs[name] for name in state}

        return Streamer(samples, self.run("stream_start"), step)


def labels_of(outputs: Arrays) -> Decoded:
    """From the outputs for one utterance or one chunk."""
    ids, log_probs, frames = (tuple(outputs[name].tolist()) for name in ("ids", "log_probs", "frames"))
    return Decoded(ids, log_probs, frames)


class SavedModelBackend(ExportBackend):
    def __init__(self, path: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
        super().__init__(manifest, tokenizer)
        try:
            self.module = tf.saved_model.load(str(path))
        except (OSError, ValueError, IndexError, RuntimeError, DecodeError, tf.errors.OpError) as error:
            raise unreadable(path, error) from error

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        outputs = self.module.signatures[signature](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]:
        outputs = self.run("details", audio=audio, lengths=lengths)
        found = unpack(Labels(*map(outputs.get, Labels._fields)))
        for row, log_probs in enumerate(outputs.get("ctc_log_probs", ())):
            frames = outputs["encoded_lengths"][row]
            if path := align_ctc(log_probs[:frames], found[row].ids, self.tokenizer.blank):
                found[row] = dataclasses.replace(found[row], frames=path.frames)
        return found


def litert_interpreter() -> Any:
    """The class, which an extra provides."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise ModelError(
            f"LiteRT needs the ai-edge-litert package ({error}). Install it: pip install 'asrkit[export]'"
        ) from error
    return Interpreter


@contextmanager
def muted() -> Iterator[None]:
    """Drop what LiteRT's native code prints, unless `$ASRKIT_VERBOSE`. Its errors are raised too."""
    if os.environ.get("ASRKIT_VERBOSE", "") not in ("", "0") or sys.stderr is None:
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


class LiteRTBackend(ExportBackend):
    def __init__(self, path: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
        super().__init__(manifest, tokenizer)
        self._lock = threading.Lock()  # An interpreter has one set of buffers.
        try:
            with muted():
                interpreter = litert_interpreter()(model_content=path.read_bytes())
                names = interpreter.get_signature_list()
                self._runners = {name: interpreter.get_signature_runner(name) for name in names}
                # The first run sets up the kernels, and announces it.
                self.run("serving_default", audio=np.zeros(self.sample_rate // 10, np.float32))
        except (OSError, ValueError, RuntimeError) as error:
            raise unreadable(path, error) from error

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            return self._runners[signature](**inputs)

    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]:
        rows = (row[:length] for row, length in zip(audio, lengths, strict=True))
        return [labels_of(self.run("serving_default", audio=row)) for row in rows]


def open_export(path: Path, **choices: object) -> ExportBackend:
    """`choices` are options of `load`, which an export has already settled."""
    manifest, tokenizer = read_manifest(path)
    for name, wanted in choices.items():
        if wanted is not None and wanted != (settled := getattr(manifest, name, None)):
            made = f"with the {name} {settled}" if settled else f"with no choice of {name}"
            raise ModelError(
                f"{path} was exported {made}, so it cannot take {name}={wanted}. "
                "Leave that out, or export the model again."
            )
    return (LiteRTBackend if manifest.format == LITERT else SavedModelBackend)(path, manifest, tokenizer)
