"""All that a recogniser asks of a network, so that a model and its exports can stand in for each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrkit.decoding import Decoded
from asrkit.errors import ModelError
from asrkit.text import Scorer


class Streamer(NamedTuple):
    """A greedy search over one stream.

    `step(audio, length, state)` takes `[chunk_samples]` float32, of which only the last chunk has fewer than
    all in use. It gives the new labels, with frames counted from the chunk's start, and the next state.
    """

    chunk_samples: int
    first_state: Any
    step: Callable[[np.ndarray, int, Any], tuple[Decoded, Any]]


class Backend(ABC):
    """Turns padded waveforms (`audio` `[B, S]` float32, `lengths` `[B]` int32, none 0) into labels.

    Only `greedy` is required. The other methods refuse, as is right for an export that lacks them.

    Attributes:
        frame_seconds: The time from one encoder frame to the next.
        frame_samples: The same in samples.
        max_samples: For a network that pads every input to a fixed length, that length.
        longest_seconds: The longest utterance that the network was trained on, if that is known.
        has_word_times: Whether its labels come with frames.
    """

    sample_rate: int
    frame_seconds: float
    max_samples: int | None = None
    longest_seconds: float | None = None
    has_word_times: bool = True

    @property
    def frame_samples(self) -> int:
        return round(self.frame_seconds * self.sample_rate)

    @abstractmethod
    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]: ...

    def beam(
        self, audio: np.ndarray, lengths: np.ndarray, beam: int, scorer: Scorer | None, ctc_weight: float
    ) -> list[list[Decoded]]:
        """Up to `beam` scored sequences for each row, the best first."""
        raise ModelError(
            "An export holds only the greedy search. For a beam search, give the model's folder."
        )

    def align(self, pieces: Iterable[tuple[np.ndarray, slice]], ids: Sequence[int]) -> Decoded | None:
        """Place `ids` in one recording, or give `None` if they do not fit.

        The recording comes as waveforms, each with the slice of its frames that counts.
        """
        raise ModelError("An export cannot align a transcript. Give the model's folder.")

    def streamer(self, chunk_frames: int | None) -> Streamer:
        """A search over chunks of so many encoder frames; by default, the network's own choice."""
        raise ModelError("This export cannot stream. Give the model's folder.")
