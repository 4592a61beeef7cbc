"""What a replica adds up in an update. One vector holds the gradients and a tally, for one all-reduce."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf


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
        lr: The learning rate.
        rates: The same on each replica's device. Sent by itself, it would wait for the sums.
        failures: For each replica and micro-batch, the first check that each row failed.
        moved: What a user's layers have assigned to their own weights, such as a moving mean.
    """

    sums: list[tf.Tensor]
    lr: float
    rates: list[tf.Tensor]
    failures: list[list[tf.Tensor]]
    moved: dict[str, tf.Tensor]
