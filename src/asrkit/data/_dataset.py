"""The data pipeline as one call, for research code."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from asrkit.corpora import Corpus
from asrkit.data._batch import Position, Split
from asrkit.data._prepare import prepare
from asrkit.data._training_data import TrainingData
from asrkit.errors import ConfigError
from asrkit.shards import Shards
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

Source = str | os.PathLike[str] | Corpus | Shards


def dataset(
    corpus: Source | Sequence[Source],
    *,
    tokenizer: Tokenizer,
    batch_seconds: float,
    epochs: int | None = 1,
    sample_rate: int = 16000,
    cache_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "tf.data.Dataset":
    """A corpus, or a list of them, as shuffled and bucketed `Batch`es: those that the trainer would see.

    Args:
        epochs: `None` for no end. Each is shuffled and augmented anew, whereas iterating again repeats.
        sample_rate, cache_dir: As for `prepare`.
        **options: As for `TrainingData`: `seed`, `speed_factors`, `max_seconds` and so on.
    """
    if epochs is not None and epochs < 1:
        raise ConfigError(f"epochs is {epochs}; give a positive number, or None for no end.")
    sources = corpus if isinstance(corpus, Sequence) and not isinstance(corpus, str) else [corpus]
    shards = [
        each if isinstance(each, Shards) else prepare(each, cache_dir=cache_dir, sample_rate=sample_rate)
        for each in sources
    ]
    data = TrainingData(
        shards, tokenizer=tokenizer, batch_seconds=batch_seconds, cache_dir=cache_dir, **options
    )
    batches = data._pipeline(Split()).batches(Position(), epochs)
    if epochs is None:
        return batches
    import tensorflow as tf

    # Keras's progress bar and the clock's share of the run need the length.
    return batches.apply(
        tf.data.experimental.assert_cardinality(sum(map(data.updates_in_epoch, range(epochs))))
    )
