"""What a replica adds up in an update. One vector holds the gradients and a tally, for one all-reduce."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.data import Batch


class Tally(NamedTuple):
    """The end of the vector, as tensors or as numbers."""

    targets: Any  # What the loss is divided by.
    bad_rows: Any  # Those that failed a check on their input.
    terms: Any  # The loss, and then its terms.

    @classmethod
    def of(cls, vector: Any) -> "Tally":
        return cls(vector[0], vector[1], vector[2:])

    @staticmethod
    def size(terms: int) -> int:
        return 2 + terms

    @property
    def loss(self) -> Any:
        return self.terms[0]


@dataclasses.dataclass(frozen=True)
class Totals:
    """This worker's part of an update.

    Attributes:
        sums: The vector of each replica.
        verdicts: Each batch, with the first check that each of its rows failed.
    """

    sums: list[tf.Tensor]
    verdicts: list[tuple[Batch, tf.Tensor]]
