"""`finetune.cache_frozen`: the encoder's frozen first blocks run once for each waveform."""

import functools
import hashlib
import itertools
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit._console import note_progress, progress
from asrkit._files import atomic_file
from asrkit.adapt import Distillation, Parameters
from asrkit.data import Batch, Update
from asrkit.errors import ConfigError, RunError
from asrkit.inference import rounded_up
from asrkit.layers import Module, learning
from asrkit.models import Objective
from asrkit.run import writing
from asrkit.runtime import Runtime, gigabytes, graph_options
from asrkit.training._copies import device_copies
from asrkit.training._task import Task

_SUFFIX, _ROWS_AT_ONCE, _WIDTHS_PER_OCTAVE = ".frames", 4, 8
_WAVEFORMS = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)


class FrozenFront:
    """The output of the last block that nothing learned leads to, kept on the disk.

    It lies in the run folder, and not in memory, so that a resumed run reads the very numbers that the
    unbroken one would. A file is named by its waveform, the frozen weights and the precision.

    Attributes:
        block: That block.
        spec: Of its output, `[B, T, D]`.
    """

    block: Module

    def __init__(self, task: Task, runtime: Runtime) -> None:
        parameters, config = task.parameters, task.config
        if not parameters.model.encoder.has_one_rate:
            raise ConfigError("finetune.cache_frozen needs an encoder whose blocks share one frame rate.")
        _check_nothing_is_drawn(parameters)
        self._parameters, self._model = parameters, parameters.model
        self._folder = config.run_dir / "frozen_outputs"
        parameters.mark_trainable(True)
        self._by_row = runtime.target == "cpu"  # There, utterances side by side waste least on padding.
        with graph_options(xla=config.train.xla, target=runtime.target):
            self._compute = tf.function(self._output, autograph=False).get_concrete_function(*_WAVEFORMS)
        output = self._compute.structured_outputs
        self.spec = tf.TensorSpec([None, None, output.shape[2]], output.dtype)

        self._folder.mkdir(parents=True, exist_ok=True)
        self._check_room(task.data.seconds * len(config.augment.speeds))
        checksum = 0
        for name in parameters.frozen_names():
            checksum = zlib.crc32(parameters.everything[name].numpy().data, checksum)
        self._key = f"{checksum} {self.block.name} {output.dtype.name}".encode()

    def _check_room(self, seconds: float) -> None:
        needed = seconds / self._model.frame_seconds * self.spec.shape[2] * self.spec.dtype.size
        room = shutil.disk_usage(self._folder).free + sum(x.stat().st_size for x in self._files())
        if needed > room:
            raise RunError(
                f"finetune.cache_frozen needs {gigabytes(needed)} in {self._folder}, which has room for "
                f"{gigabytes(room)}. Put the run on a larger disk, use less speech, or set it to false."
            )

    def __call__(self, batch: Batch) -> tf.Tensor:
        return self._padded(np.asarray(batch.audio), np.asarray(batch.audio_lengths))

    def fill(self, updates: Iterator[Update], count: int, should_stop: Callable[[], bool]) -> None:
        """Keep the output for the next `count` updates."""
        with progress("Running the frozen blocks over the speech", count) as advance:
            for update in itertools.islice(updates, count):
                if should_stop():
                    return
                for batch in itertools.chain(*update.micro_batches):
                    self._kept(np.asarray(batch.audio), np.asarray(batch.audio_lengths))
                advance(1)

    def standing_in(self, output: tf.Tensor) -> AbstractContextManager[object]:
        """Within this, the model takes `output` for the block's, and does not run what leads up to it."""
        return learning({}, [], {id(self.block): output})

    def encode(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """What `model.encode` gives."""
        return self._encode(audio, lengths, self._padded(audio, lengths))

    @functools.cached_property
    def _encode(self) -> Any:
        def encode(audio: tf.Tensor, lengths: tf.Tensor, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with self.standing_in(output):
                return self._model.encode(audio, lengths)

        return tf.function(encode, input_signature=[*_WAVEFORMS, self.spec], autograph=False)

    def compute(self, waveforms: Sequence[np.ndarray], width: int | None = None) -> list[np.ndarray]:
        """Each one's output. In a batch, they are padded to `width`."""
        samples = np.array(list(map(len, waveforms)), np.int32)

        def padded(rows: Sequence[np.ndarray], width: int) -> np.ndarray:
            audio = np.stack([np.pad(row, (0, width - len(row))) for row in rows])
            lengths = np.array(list(map(len, rows)), np.int32)
            computed = self._compute(tf.constant(audio, tf.float32), tf.constant(lengths)).numpy()
            note_progress()
            return computed

        if self._by_row:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _ROWS_AT_ONCE)) as pool:
                outputs = list(pool.map(lambda row: padded([row], self._width(len(row)))[0], waveforms))
        else:
            outputs = list(padded(waveforms, width or int(samples.max())))
        return [x[:frames] for x, frames in zip(outputs, self._model.output_lengths(samples), strict=True)]

    def _width(self, samples: int) -> int:
        """One of a few, since XLA compiles for each."""
        width = rounded_up(max(samples, self._model.sample_rate), _WIDTHS_PER_OCTAVE)
        return max(samples, min(width, self._model.frontend.max_samples or width))

    def _kept(self, audio: np.ndarray, samples: np.ndarray) -> list[Path]:
        """Each row's file, which is written if it is missing."""
        rows = [row[:length] for row, length in zip(audio, samples, strict=True)]
        files = list(map(self._file, rows))
        if missing := [index for index, file in enumerate(files) if not file.exists()]:
            wanted = missing if self._by_row else range(len(rows))  # XLA has compiled for the whole batch.
            outputs = dict(zip(wanted, self.compute([rows[i] for i in wanted], audio.shape[1]), strict=True))
            for index in missing:
                with writing(self._folder), atomic_file(files[index]) as partial:
                    partial.write_bytes(outputs[index].tobytes())
        return files

    def _padded(self, audio: np.ndarray, samples: np.ndarray) -> tf.Tensor:
        files = self._kept(audio, samples)
        longest = max(int(self._model.output_lengths(np.array([audio.shape[1]]))[0]), 1)
        width = self.spec.shape[2]
        output = np.zeros([len(files), longest, width], self.spec.dtype.as_numpy_dtype)
        for row, file in zip(output, files, strict=True):
            frames = np.frombuffer(file.read_bytes(), output.dtype).reshape(-1, width)
            row[: len(frames)] = frames
        return tf.constant(output)

    def clear(self) -> None:
        for file in self._files():
            file.unlink()
        if not any(self._folder.iterdir()):
            self._folder.rmdir()

    def _files(self) -> list[Path]:
        return list(self._folder.glob(f"*{_SUFFIX}"))

    def _file(self, waveform: np.ndarray) -> Path:
        digest = hashlib.blake2b(waveform.data, digest_size=16, key=self._key)
        return self._folder / f"{digest.hexdigest()}{_SUFFIX}"

    def _output(self, audio: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Trace the whole encoder, with no dropout. TensorFlow drops what comes after the block."""
        parameters = self._parameters
        values = {
            name: tf.convert_to_tensor(x) for name, x in device_copies(parameters.everything)[0].items()
        }
        learned = {name: values[name] for name in parameters.stepped_names(True)}
        standing, adapters = parameters.lora.in_training(values, learned)
        mapping = [(parameters.everything[name], value) for name, value in standing.items()]
        with keras.StatelessScope(mapping), learning(adapters, learned.values()) as update:
            self._model.encode_batch(Batch(audio, lengths, *[tf.zeros_like(lengths, tf.int64)] * 5))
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
        "the chunk size that a causal encoder draws": model.encoder.training_options(tf.zeros([1], tf.int64)),
        "several views of an utterance": any(head.views > 1 for head in model.heads.values()),
        "whatever your objective does": type(parameters.objective) not in (Objective, Distillation),
    }
    for what, is_there in obstacles.items():
        if is_there:
            raise ConfigError(f"finetune.cache_frozen keeps an output that would change with {what}.")
