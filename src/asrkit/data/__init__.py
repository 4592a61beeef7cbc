"""From a corpus to batches: TFRecord shards, the batch plan and the tf.data pipeline.

TensorFlow is loaded when the first batch is asked for, so preparing and planning start at once.
"""

from asrkit._left_out import TooMuchSkippedError
from asrkit.data._augment import Noise, Reverb
from asrkit.data._batch import Batch, Position, Split, Update, batch_spec
from asrkit.data._dataset import dataset
from asrkit.data._dev_split import DevSplit, split_dev
from asrkit.data._labels import LabelFormat, Spoken
from asrkit.data._prepare import prepare
from asrkit.data._training_data import TrainingData
from asrkit.shards import Shards, find_shards, pin_shards, unpin_shards

__all__ = ["Batch", "Shards", "TrainingData", "dataset", "prepare"]
