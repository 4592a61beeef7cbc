"""A folder that the transformers package loads. The model's family says what its files hold."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._console import log
from asrkit._files import write_json
from asrkit.errors import ModelError
from asrkit.export._check import Agreement, compare, trial_audio
from asrkit.export._format import Format, Request, describe
from asrkit.export._model_card import model_card
from asrkit.export._signatures import graph, recognize_one
from asrkit.inference import ExportBackend, Manifest
from asrkit.models import SpeechModel
from asrkit.pretrained import CONFIG, Publication, publish
from asrkit.store import as_stored, load_model, weight_values, write_arrays
from asrkit.text import Tokenizer


class Transformers(Format):
    name, entry_file = "transformers", CONFIG

    def export(self, model: SpeechModel, tokenizer: Tokenizer, path: Path, request: Request) -> Agreement:
        if request.chunk_ms is not None:
            raise ModelError("A model does not stream in transformers. Leave out --chunk-ms.")
        manifest = dataclasses.replace(describe(self.name, model, request), chunk_samples=None)
        waveforms = trial_audio(model, request.check)
        stored = as_stored(model, weight_values(model), tokenizer)
        spec = {name: stored.spec[name] for name in ("frontend", "encoder", request.head)}
        publication = publish(dataclasses.replace(stored, spec=spec))
        log.info("Writing the export")
        facts = {key: getattr(stored, key) for key in ("longest_seconds", "family", "provenance")}
        _write(publication, facts, path)
        del stored, publication  # Their tensors make room for the copy.
        log.info("Importing it again, and comparing it with the model")
        return compare(lambda: _Imported(path, manifest, tokenizer), model, waveforms)


def _write(publication: Publication, facts: dict[str, Any], folder: Path) -> None:
    config, tensors = publication.files[CONFIG], publication.tensors
    own = config.get("asrkit", {}) | facts
    files = publication.files | {CONFIG: config | {"dtype": "float32", "asrkit": own}}
    for name, content in (files | {"README.md": model_card(publication, facts["provenance"] or {})}).items():
        if isinstance(content, str):
            (folder / name).write_text(content, encoding="utf-8")
        else:
            write_json(folder / name, content)
    for name in tensors:  # One by one, so that each view of a weight is let go as its copy is made.
        tensors[name] = np.asarray(tensors[name], order="C")
    write_arrays(folder / "model.safetensors", tensors, {"format": "pt"})


class _Imported(ExportBackend):
    """The folder as asrkit imports any published checkpoint, behind the signature that is compared."""

    def __init__(self, folder: Path, manifest: Manifest, original: Tokenizer) -> None:
        model, tokenizer = load_model(folder)
        if tokenizer.piece_bytes() != original.piece_bytes():
            raise ModelError("its tokenizer has other tokens")
        super().__init__(manifest, tokenizer)

        def recognize(audio: tf.Tensor) -> dict[str, tf.Tensor]:
            return recognize_one(model, model.heads[manifest.head], tokenizer.piece_bytes(), audio)

        self._recognize = graph(recognize, audio=tf.TensorSpec([None]))

    def run(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: x.numpy() for name, x in self._recognize(inputs["audio"]).items()}
