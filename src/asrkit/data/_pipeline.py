"""The tf.data pipeline: it walks the plan, loads batches in parallel, and keeps some ready."""

import atexit
import time
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.data._batch import Batch, Position, Shape, Split, Update, batch_spec
from asrkit.data._encoding import usable_cores
from asrkit.data._plan import BatchPlan, Draws

_MAX_THREADS = 16
_UPDATES_AHEAD = 2


class _Callbacks:
    """The Python calls that tf.data's threads make.

    A process aborts if its interpreter shuts down during one, as it would after `next(iter(dataset))`.
    So at exit we wait for them to cease, which they do once the few buffers are full.
    """

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._last_end = 0.0
        atexit.register(self._wait_for_quiet)

    def call(self, function: Callable[..., Any], inputs: list[Any], dtypes: Any) -> Any:
        def tracked(*arrays: np.ndarray) -> Any:
            self._running.add(token := object())
            try:
                return function(*arrays)
            finally:
                self._last_end = time.monotonic()
                self._running.remove(token)

        return tf.numpy_function(tracked, inputs, dtypes, stateful=False)

    def _wait_for_quiet(self, quiet: float = 0.2, at_most: float = 30) -> None:
        start = time.monotonic()
        while self._last_end and (now := time.monotonic()) < start + at_most:
            if not self._running and now > max(start, self._last_end) + quiet:
                return
            time.sleep(0.01)


_callbacks = _Callbacks()


def as_tensors(batch: Batch) -> Batch:
    with tf.device("CPU"):
        return Batch(*map(tf.constant, batch))


class Pipeline:
    """A batch is a pure function of its address, (epoch, update, micro-batch, replica).

    So nothing is shuffled in a buffer, threads cannot change the result, and any start is immediate.
    """

    def __init__(self, plan: BatchPlan, split: Split, collate: Callable[[Draws, Shape], Batch]) -> None:
        self._plan, self._split, self._collate = plan, split, collate

    def batches(self, start: Position, end_epoch: int | None) -> tf.data.Dataset:
        """This worker's batches in the order of their addresses, from `start` up to `end_epoch`."""

        def addresses(epoch: tf.Tensor) -> tf.data.Dataset:
            first = tf.where(epoch == start.epoch, start.update, 0)
            table = _callbacks.call(self._addresses, [epoch, first], tf.int64)
            return tf.data.Dataset.from_tensor_slices(tf.ensure_shape(table, [None, 4]))

        def load(address: tf.Tensor) -> Batch:
            fields = _callbacks.call(self._load, [address], [spec.dtype for spec in batch_spec()])
            return Batch(
                *(tf.ensure_shape(x, spec.shape) for x, spec in zip(fields, batch_spec(), strict=True))
            )

        per_update = self._split.accumulation_steps * len(self._split._local)
        threads = min(usable_cores(), _MAX_THREADS, _UPDATES_AHEAD * per_update + 2)
        options = tf.data.Options()
        options.autotune.enabled = False  # It would grow the buffers into whatever memory is free.
        options.threading.private_threadpool_size = threads  # A busy training step must not starve it.
        unwrapped = tf.autograph.experimental.do_not_convert
        with tf.device("CPU"):
            return (
                tf.data.Dataset.range(start.epoch, tf.int64.max if end_epoch is None else end_epoch)
                .flat_map(unwrapped(addresses))
                .map(unwrapped(load), num_parallel_calls=threads, deterministic=True)
                .prefetch(_UPDATES_AHEAD * per_update)
                .with_options(options)
            )

    def updates(self, start: Position, sample_rate: int) -> Generator[Update, None, None]:
        with tf.device("CPU"):
            batches = iter(self.batches(start, None))

        def take(position: Position, micro_batch: int, replica: int) -> Batch:
            try:
                return next(batches)
            except tf.errors.OpError as error:
                failure = error
            # tf.data hides a Python error inside its own. Loading again here raises it as it was.
            self._load(np.array([*position, micro_batch, replica]))
            raise failure

        position = start
        while True:
            epoch = self._plan.epoch(position.epoch)
            draws, bucket = epoch.update(position.update)
            count = self._split._micro_batches(len(draws), self._plan.buckets[bucket].rows)
            micro_batches = [
                [take(position, micro_batch, replica) for replica in self._split._local]
                for micro_batch in range(count)
            ]
            following = Position(position.epoch, position.update + 1)
            if following.update == len(epoch):
                following = Position(position.epoch + 1, 0)
            seconds = int(draws.lengths.sum()) / sample_rate
            yield Update(position, following, micro_batches, draws.utterances().indices, seconds)
            position = following

    def _addresses(self, epoch: int, first_update: int) -> np.ndarray:
        plan = self._plan.epoch(int(epoch))
        rows = np.array([bucket.rows for bucket in self._plan.buckets])[plan.buckets]
        counts = self._split._micro_batches(plan.sizes, rows)
        counts[:first_update] = 0
        updates, micro_batches = np.nonzero(np.arange(counts.max()) < counts[:, None])
        columns = np.broadcast_arrays(epoch, updates[:, None], micro_batches[:, None], self._split._local)
        return np.stack(columns, axis=-1).reshape(-1, 4).astype(np.int64)

    def _load(self, address: np.ndarray) -> Batch:
        epoch, update, micro_batch, replica = address.tolist()
        draws, bucket = self._plan.epoch(epoch).update(update)
        share = self._split._share(self._plan.buckets[bucket].rows, micro_batch, replica)
        return self._collate(draws[share], self._plan.shape(bucket, self._split))
