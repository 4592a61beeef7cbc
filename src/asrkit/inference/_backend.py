"""All that a recogniser asks of a network, so that a model and its exports can stand in for each other."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrkit.decoding import Decoded
from asrkit.errors import DeviceError, ModelError
from asrkit.inference._search import Search
from asrkit.text import Scorer

AUTO = "auto"


class BatchSize(NamedTuple):
    """The most that one batch holds. The defaults suit a CPU.

    Attributes:
        seconds: Of audio, with the padding. A network that pads to a fixed length goes by rows alone.
        rows: For such a network, each hypothesis counts.
    """

    seconds: float = 60.0
    rows: int = 32


class BatchTooLargeError(DeviceError):
    """The device has run out of memory."""


class Streamer(NamedTuple):
    """A greedy search over one stream.

    `step(audio, length, state)` takes `[chunk_samples]` float32, of which only the last chunk has fewer than
    all in use. It gives the new labels, with frames counted from the chunk's start, and the next state.

    With `lookahead_samples`, the first chunk is silence but for that many at its end. Each step's labels are
    then those of the chunk that ends so long before its audio does, and an empty step gives the last ones.
    """

    chunk_samples: int
    first_state: Any
    step: Callable[[np.ndarray, int, Any], tuple[Decoded, Any]]
    lookahead_samples: int = 0


@dataclasses.dataclass(frozen=True)
class Request:
    """A piece of audio and, for a network that takes them, its language and the tokens of earlier text.

    Attributes:
        timed_below: A text of fewer characters needs its frames, even if the search asks for no times.
    """

    audio: np.ndarray
    language: str | None = None
    context: tuple[int, ...] = ()
    timed_below: float = 0


class Note(NamedTuple):
    """A warning about a piece's samples from `start` to `end`."""

    start: int
    end: int
    text: str


class Heard(NamedTuple):
    """A piece's label sequences, the best first, and its language if the network knows that.

    Attributes:
        languages: The probability of each, if the network had to detect the language.
        no_speech: The network's own probability that nothing is said, if it has one.
        temperature: Above 0 if the labels were sampled.
    """

    best: list[Decoded]
    language: str | None = None
    notes: tuple[Note, ...] = ()
    languages: Mapping[str, float] | None = None
    no_speech: float | None = None
    temperature: float = 0.0


def padded(waveforms: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`audio` `[B, S]` and `lengths` `[B]`."""
    lengths = np.array(list(map(len, waveforms)), np.int32)
    return np.stack([np.pad(x, (0, lengths.max() - len(x))) for x in waveforms]), lengths


class Backend(ABC):
    """Turns padded waveforms (`audio` `[B, S]` float32, `lengths` `[B]` int32, none 0) into labels.

    Only `greedy` is required. The other methods refuse, as is right for an export that lacks them.

    Attributes:
        frame_seconds: The time from one encoder frame to the next.
        frame_samples: The same in samples.
        max_samples: For a network that pads every input to a fixed length, that length.
        longest_seconds: The longest utterance that the network was trained on, if that is known.
        has_word_times: Whether its labels come with frames.
        times_by_attention: Whether those are read off attention, one piece at a time. They are then rough
            at a piece's edges, and `place` serves for `align`.
        writes_timestamps: Whether it can time segments itself. A label's frames are then its segment's.
        on_gpu: Whether it leaves the CPU free to read audio ahead.
        own_beam: The width of a search that asks for none.
        language: The code that it is set to, or "auto" if it detects one.
        languages, tasks: Those that a request may name.
        context_limit: The most tokens of earlier text that it reads.
    """

    sample_rate: int
    frame_seconds: float
    max_samples: int | None = None
    longest_seconds: float | None = None
    has_word_times: bool = True
    times_by_attention: bool = False
    writes_timestamps: bool = False
    on_gpu: bool = False
    own_beam: int = 1
    language: str | None = None
    languages: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    context_limit: int = 0

    @property
    def frame_samples(self) -> int:
        return round(self.frame_seconds * self.sample_rate)

    def batch_size(self, piece_seconds: float, *, by_memory: bool) -> BatchSize:
        """What suits the device, for pieces of up to this length; `by_memory`, as much as is free of it."""
        return BatchSize(rows=8) if self.max_samples else BatchSize()

    def identity(self) -> object:
        """Plain data that tells this network, as it is now, from any other, wherever it was loaded from."""
        return type(self).__qualname__

    def language_code(self, name: str) -> str | None:
        """The one of `languages` that a user or a corpus means by `name`, if any."""
        return name if name in self.languages else None

    def read(self, requests: Sequence[Request], search: Search, scorer: Scorer | None) -> list[Heard]:
        """Run `search` on a batch of pieces."""
        audio, lengths = padded([request.audio for request in requests])
        language = None if self.language == AUTO else self.language
        if search.is_greedy:
            return [Heard([labels], language) for labels in self.greedy(audio, lengths)]
        found = self.beam(audio, lengths, search.width, scorer, search.ctc_weight)
        return [Heard(best, language) for best in found]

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

    def place(self, request: Request, ids: Sequence[int]) -> Decoded | None:
        """With `times_by_attention`: place `ids` in one piece, or give `None` if they do not fit."""
        raise NotImplementedError

    def streamer(self, chunk_frames: int | None) -> Streamer:
        """A search over chunks of so many encoder frames; by default, the network's own choice."""
        raise ModelError("This export cannot stream. Give the model's folder.")
