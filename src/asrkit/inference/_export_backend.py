"""The backends of exports. This module imports no TensorFlow, which takes longer than they need to run."""

import functools
import importlib
import os
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from asrkit._ledger import file_digest
from asrkit._outputs import files_in
from asrkit._tensorflow import import_quietly
from asrkit.decoding import Decoded
from asrkit.errors import ModelError
from asrkit.inference._backend import Backend, Streamer
from asrkit.inference._manifest import (
    LITERT,
    ONNX,
    SAVEDMODEL,
    Manifest,
    apparent_format,
    from_metadata,
    is_optimized,
    read_manifest,
    stream_file,
    unreadable,
)
from asrkit.text import Tokenizer

Arrays = dict[str, np.ndarray]

_ONNX_TYPES = {
    "tensor(float)": "float32",
    "tensor(int32)": "int32",
    "tensor(int64)": "int64",
    "tensor(bool)": "bool",
}


class ExportBackend(Backend):
    """Runs the signatures that docs/export.md describes."""

    path: Path

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer) -> None:
        self.manifest, self.tokenizer = manifest, tokenizer
        self.sample_rate, self.frame_seconds = manifest.sample_rate, manifest.frame_seconds
        self.max_samples, self.longest_seconds = manifest.max_samples, manifest.longest_seconds
        self.has_word_times, self.language = manifest.has_word_times, manifest.language

    def identity(self) -> object:
        # An ONNX file holds a checksum of the weights that lie beside it.
        files = [file for file in files_in(self.path) if not file.name.startswith(".")]
        return [file_digest(file) for file in files]

    @abstractmethod
    def run(self, signature: str, **inputs: np.ndarray) -> Arrays: ...

    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]:
        rows = (row[:length] for row, length in zip(audio, lengths, strict=True))
        return [labels_of(self.run("serving_default", audio=row)) for row in rows]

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

        return Streamer(samples, self.run("stream_start"), step, self.manifest.lookahead_samples)


def labels_of(outputs: Arrays) -> Decoded:
    """From the outputs for one utterance or one chunk."""
    ids, log_probs, frames = (tuple(outputs[name].tolist()) for name in ("ids", "log_probs", "frames"))
    return Decoded(ids, log_probs, None if -1 in frames else frames)


def import_runtime(module: str) -> Any:
    """ONNX Runtime, or a module that the `export` extra provides."""
    # ONNX Runtime would report to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except ImportError as error:
        from asrkit._extras import install_hint

        raise ModelError(
            f"This format needs {module}, of the `export` extra ({error}). Run: {install_hint('export')}"
        ) from error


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
    def __init__(self, path: Path) -> None:
        super().__init__(*read_manifest(path))
        self.path = path
        litert = import_runtime("ai_edge_litert.interpreter")
        self._lock = threading.Lock()  # An interpreter has one set of buffers.
        try:
            with muted():
                interpreter = litert.Interpreter(model_content=path.read_bytes())
                names = interpreter.get_signature_list()
                self._runners = {name: interpreter.get_signature_runner(name) for name in names}
                # The first run sets up the kernels, and announces it.
                self.run("serving_default", audio=np.zeros(self.sample_rate // 10, np.float32))
        except (OSError, ValueError, RuntimeError) as error:
            raise unreadable(path, error) from error

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        with self._lock:
            return self._runners[signature](**inputs)


class OnnxBackend(ExportBackend):
    """An ONNX file holds one graph, so a stream's step has a file of its own, whose first state is zeros."""

    def __init__(self, path: Path) -> None:
        self.path, self._whole = path, _onnx_session(path)
        super().__init__(*from_metadata(path, self._whole.get_modelmeta().custom_metadata_map))

    @functools.cached_property
    def _step(self) -> Any:
        path = stream_file(self.path)
        if not path.is_file():
            raise ModelError(f"To stream, {self.path} needs {path.name} beside it. Copy both files.")
        session = _onnx_session(path)
        weights = {each.get_modelmeta().custom_metadata_map.get("weights") for each in (session, self._whole)}
        if len(weights) > 1:
            raise ModelError(f"{path} is of another model than {self.path.name}. Copy both files again.")
        return session

    def run(self, signature: str, **inputs: np.ndarray) -> Arrays:
        if signature == "stream_start":
            _audio, _length, *state = self._step.get_inputs()
            return {x.name: np.zeros(x.shape, _ONNX_TYPES[x.type]) for x in state}
        session = self._step if signature == "stream_step" else self._whole
        names = (output.name.removeprefix("next_") for output in session.get_outputs())
        return dict(zip(names, session.run(None, inputs), strict=True))


def _onnx_session(path: Path) -> Any:
    runtime = import_runtime("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    try:
        if is_optimized(path):  # Trying again would take most of a large model's time to load.
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its classes have no other base in common.
        raise unreadable(path, error) from error


def _savedmodel_backend(path: Path) -> ExportBackend:
    import_quietly()
    from asrkit.inference._savedmodel_backend import SavedModelBackend

    return SavedModelBackend(path)


_BACKENDS: dict[str | None, Callable[[Path], ExportBackend]] = {
    SAVEDMODEL: _savedmodel_backend,
    LITERT: LiteRTBackend,
    ONNX: OnnxBackend,
}


def open_export(path: Path, **choices: object) -> ExportBackend:
    """`choices` are options of `load`, which an export has already settled."""
    export = _BACKENDS[apparent_format(path)](path)
    for name, wanted in choices.items():
        if wanted is not None and wanted != (settled := getattr(export.manifest, name, None)):
            made = f"with the {name} {settled}" if settled else f"with no choice of {name}"
            raise ModelError(
                f"{path} was exported {made}, so it cannot take {name}={wanted}. "
                "Leave that out, or export the model again."
            )
    return export
