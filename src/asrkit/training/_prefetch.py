"""Copying the next update's batches to their devices while this one runs."""

import contextlib
import dataclasses
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from asrkit.data import Batch, Update


def on_devices(
    updates: Generator[Update, None, None], devices: Sequence[str]
) -> Generator[Update, None, None]:
    """The same updates, with each replica's batches already on its device."""

    def place(batch: Batch, device: str) -> Batch:
        with tf.device(device):
            return Batch(*map(tf.identity, batch))

    def fetch() -> Update:
        update = next(updates)
        placed = [list(map(place, batches, devices)) for batches in update.micro_batches]
        return dataclasses.replace(update, micro_batches=placed)

    with contextlib.closing(updates), ThreadPoolExecutor(1, "prefetch") as thread:
        coming = thread.submit(fetch)
        while True:
            update = coming.result()
            coming = thread.submit(fetch)
            yield update
