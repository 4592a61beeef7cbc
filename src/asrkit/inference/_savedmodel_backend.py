"""The backend of a SavedModel, the one export that needs TensorFlow."""

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from asrkit.decoding import Decoded, Labels, align_ctc, unpack
from asrkit.inference._export_backend import Arrays, ExportBackend
from asrkit.inference._manifest import read_manifest, unreadable


class SavedModelBackend(ExportBackend):
    def __init__(self, path: Path) -> None:
        super().__init__(*read_manifest(path))
        self.path = path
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
