"""`finetune.cache_frozen`: the encoder's frozen first blocks run once for each waveform."""

import hashlib
import zlib
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from asrkit._files import atomic_file
from asrkit.adapt import Distillation, Parameters
from asrkit.config import Config
from asrkit.data import Batch, batch_spec
from asrkit.errors import ConfigError
from asrkit.layers import Module, learning
from asrkit.models import Objective
from asrkit.runtime import Runtime, graph_options
from asrkit.training._copies import device_copies

_SUFFIX = ".frames"


class FrozenFront:
    """The output of the last block that nothing learned leads to, kept on the disk.

    It lies in the run folder, and not in memory, so that a resumed run reads the very numbers that the
    unbroken one would. A file is named by its waveform, the frozen weights and the precision.

    Attributes:
        block: That block.
        spec: Of its output, `[B, T, D]`.
    """

    block: Module

    def __init__(self, parameters: Parameters, runtime: Runtime, config: Config) -> None:
        if not parameters.model.encoder.has_one_rate:
            raise ConfigError("finetune.cache_frozen needs an encoder whose blocks share one frame rate.")
        _check_nothing_is_drawn(parameters)
        self._parameters, self._model = parameters, parameters.model
        self._folder = config.run_dir / "frozen_outputs"
        parameters.mark_trainable(True)
        with graph_options(xla=config.train.xla, target=runtime.target):
            self._compute = tf.function(self._output, autograph=False).get_concrete_function(batch_spec())
        encoder = self._model.encoder
        self.spec = tf.TensorSpec([None, None, encoder.output_dim], encoder.compute_dtype)

        self._folder.mkdir(parents=True, exist_ok=True)
        checksum = 0
        for name in parameters.frozen_names():
            checksum = zlib.crc32(parameters.everything[name].numpy().data, checksum)
        self._key = f"{checksum} {self.block.name} {encoder.compute_dtype}".encode()

    def __call__(self, batch: Batch) -> tf.Tensor:
        audio, samples = np.asarray(batch.audio), np.asarray(batch.audio_lengths)
        files = [self._file(row[:length]) for row, length in zip(audio, samples, strict=True)]
        if not all(file.exists() for file in files):
            computed, lengths = self._compute(batch).numpy(), np.asarray(self._model.output_lengths(samples))
            for file, frames, length in zip(files, computed, lengths, strict=True):
                if not file.exists():
                    with atomic_file(file) as partial:
                        partial.write_bytes(frames[:length].tobytes())

        longest = int(self._model.output_lengths(np.array([audio.shape[1]]))[0])
        width = self.spec.shape[2]
        output = np.zeros([len(files), longest, width], self.spec.dtype.as_numpy_dtype)
        for row, file in zip(output, files, strict=True):
            frames = np.frombuffer(file.read_bytes(), output.dtype).reshape(-1, width)
            row[: len(frames)] = frames
        return tf.constant(output)

    def clear(self) -> None:
        for file in self._folder.glob(f"*{_SUFFIX}"):
            file.unlink()
        if not any(self._folder.iterdir()):
            self._folder.rmdir()

    def _file(self, waveform: np.ndarray) -> Path:
        digest = hashlib.blake2b(waveform.data, digest_size=16, key=self._key)
        return self._folder / f"{digest.hexdigest()}{_SUFFIX}"

    def _output(self, batch: Batch) -> tf.Tensor:
        """Trace the whole encoder. TensorFlow drops what comes after the block."""
        parameters = self._parameters
        values = {
            name: tf.convert_to_tensor(x) for name, x in device_copies(parameters.everything)[0].items()
        }
        learned = {name: values[name] for name in parameters.stepped_names(True)}
        standing, adapters = parameters.lora.in_training(values, learned)
        mapping = [(parameters.everything[name], value) for name, value in standing.items()]
        with keras.StatelessScope(mapping), learning(adapters, learned.values()) as update:
            self._model.encode_batch(batch, tf.constant(0, tf.int64))
        for block in reversed(self._model.encoder.layers):
            if id(block) in update.outputs and update.outputs[id(block)] not in update.needs_gradient:
                self.block = block
                return update.outputs[id(block)]
        raise ConfigError(
            "finetune.cache_frozen: the encoder begins with no frozen Conformer or Transformer block. Put "
            "its first blocks, and all that comes before them, into finetune.freeze."
        )


def _check_nothing_is_drawn(parameters: Parameters) -> None:
    model, augment = parameters.model, parameters.model.augment
    has_masks = augment is not None and (augment.frequency_masks or augment.time_masks)
    obstacles = {
        "masks. Set augment.frequency_masks=0 and augment.time_masks=0": has_masks,
        "dropout. Set model.dropout=0": getattr(model.encoder, "dropout", 0),
        "the chunk size that a causal encoder draws": model.encoder.training_options(tf.zeros([1], tf.int64)),
        "several views of an utterance": any(head.views > 1 for head in model.heads.values()),
        "whatever your objective does": type(parameters.objective) not in (Objective, Distillation),
    }
    for what, is_there in obstacles.items():
        if is_there:
            raise ConfigError(f"finetune.cache_frozen keeps an output that would change with {what}.")
