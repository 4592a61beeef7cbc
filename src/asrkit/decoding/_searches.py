"""The searches that serve each kind of head. A head names its kind in `search`."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.decoding import _greedy
from asrkit.decoding._alignment import TransducerAligner, align_ctc
from asrkit.decoding._attention_beam import AttentionBeamSearch
from asrkit.decoding._ctc_beam import ctc_beam_search
from asrkit.decoding._ctc_prefix import CTCPrefixScorer
from asrkit.decoding._labels import Decoded, Labels
from asrkit.decoding._tdt_alignment import TDTAligner
from asrkit.decoding._tdt_beam import TDTBeamSearch
from asrkit.decoding._transducer_beam import TransducerBeamSearch
from asrkit.errors import ModelError
from asrkit.layers import State
from asrkit.models import Head
from asrkit.text import Scorer


class Searches:
    """A head's own greedy search. Subclasses write searches against the step methods of a kind of head.

    `greedy`, `first_state` and `step` are graph code. `beam` and `align` rank on the host.
    """

    aligns = False

    def __init__(self, head: Any) -> None:
        self.head = head

    def greedy(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Labels:
        """The likeliest label at every step, for an encoder's output `[B, T, D]`."""
        return self.head.greedy_search(encoded, lengths)

    def streaming_obstacle(self) -> str | None:
        """Why `step` cannot be used, or `None` if it can."""
        if self.head.streams:
            return None
        return f"its head ({type(self.head).__name__}) has no greedy_step, so it needs the whole utterance"

    def first_state(self, batch: tf.Tensor | int) -> State:
        """The greedy search before the first frame: a flat dict of batch-first tensors."""
        return self.head.greedy_state(batch)

    def step(self, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
        """Continue the greedy search through more frames, which the labels count from 0."""
        return self.head.greedy_step(encoded, lengths, state)

    def beam(
        self,
        encoded: tf.Tensor,
        lengths: np.ndarray,
        width: int,
        scorer: Scorer | None,
        ctc: Sequence[CTCPrefixScorer] = (),
        ctc_weight: float = 0.0,
    ) -> list[list[Decoded]]:
        """Up to `width` sequences for each row, the best first. `ctc` steers a head that has no frames."""
        raise ModelError(
            f"The head {type(self.head).__name__} has only a greedy search. Leave out beam, nbest, lm and "
            "hotwords, or choose another head."
        )

    def align(self, pieces: Iterable[np.ndarray], ids: Sequence[int]) -> Decoded | None:
        """Place `ids` in an encoder's output, which comes in pieces `[T, D]`. `None` if they do not fit."""
        raise NotImplementedError


class FrameSearches(Searches):
    """For a head that moves through the frames in order, and so streams and aligns."""

    aligns = True

    def greedy(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Labels:
        return self.step(encoded, lengths, self.first_state(tf.shape(encoded)[0]))[0]

    def streaming_obstacle(self) -> str | None:
        return None


class CTCSearches(FrameSearches):
    """For a head with `blank` and `logits`."""

    def first_state(self, batch: tf.Tensor | int) -> State:
        return _greedy.ctc_state(self.head, batch)

    def step(self, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
        return _greedy.ctc_step(self.head, encoded, lengths, state)

    def log_probs(self, encoded: tf.Tensor, lengths: Iterable[int]) -> list[np.ndarray]:
        """Each row's `[T, V]`, without its padding."""
        rows = tf.nn.log_softmax(self.head.logits(encoded)).numpy()
        return [row[:length] for row, length in zip(rows, lengths, strict=True)]

    def beam(
        self, encoded: tf.Tensor, lengths: np.ndarray, width: int, scorer: Scorer | None, *_: Any, **__: Any
    ) -> list[list[Decoded]]:
        rows = self.log_probs(encoded, lengths)
        return [ctc_beam_search(row, self.head.blank, width, scorer) for row in rows]

    def align(self, pieces: Iterable[np.ndarray], ids: Sequence[int]) -> Decoded | None:
        # Only the columns of these labels are kept, so that a long recording fits in memory.
        used, compact = np.unique([self.head.blank, *ids], return_inverse=True)
        parts = [self.log_probs(tf.constant(x[None]), [len(x)])[0][:, used] for x in pieces]
        if not parts:
            return None
        path = align_ctc(np.concatenate(parts), compact[1:].tolist(), int(compact[0]))
        return None if path is None else dataclasses.replace(path, ids=tuple(ids))


class TransducerSearches(FrameSearches):
    """For a head with the step methods and attributes of `TransducerHead`."""

    def first_state(self, batch: tf.Tensor | int) -> State:
        return _greedy.transducer_state(self.head, batch)

    def step(self, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
        return _greedy.transducer_step(self.head, encoded, lengths, state)

    @cached_property
    def _beam_search(self) -> TransducerBeamSearch:
        return TransducerBeamSearch(self.head)

    def beam(
        self, encoded: tf.Tensor, lengths: np.ndarray, width: int, scorer: Scorer | None, *_: Any, **__: Any
    ) -> list[list[Decoded]]:
        return self._beam_search(encoded, lengths, width, scorer)

    def align(self, pieces: Iterable[np.ndarray], ids: Sequence[int]) -> Decoded | None:
        parts = list(pieces)
        return TransducerAligner(self.head)(np.concatenate(parts), ids) if parts else None


class TDTSearches(TransducerSearches):
    """For a head with the step methods and attributes of `TDTHead`."""

    def first_state(self, batch: tf.Tensor | int) -> State:
        return _greedy.tdt_state(self.head, batch)

    def step(self, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
        return _greedy.tdt_step(self.head, encoded, lengths, state)

    @cached_property
    def _beam_search(self) -> TransducerBeamSearch:
        return TDTBeamSearch(self.head)

    def align(self, pieces: Iterable[np.ndarray], ids: Sequence[int]) -> Decoded | None:
        parts = list(pieces)
        return TDTAligner(self.head)(np.concatenate(parts), ids) if parts else None


class AttentionSearches(Searches):
    """For a head with `start`, `end`, `max_labels`, `begin` and `step`."""

    _beam_search: AttentionBeamSearch | None = None

    def greedy(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Labels:
        return _greedy.attention_search(self.head, encoded, lengths)

    def streaming_obstacle(self) -> str | None:
        return "its attention decoder reads the whole utterance"

    def beam(
        self,
        encoded: tf.Tensor,
        lengths: np.ndarray,
        width: int,
        scorer: Scorer | None,
        ctc: Sequence[CTCPrefixScorer] = (),
        ctc_weight: float = 0.0,
    ) -> list[list[Decoded]]:
        if self._beam_search is None:
            self._beam_search = AttentionBeamSearch(self.head, encoded.shape[-1])
        return self._beam_search(encoded, lengths, width, scorer, ctc, ctc_weight)


SEARCHES: dict[str | None, type[Searches]] = {
    None: Searches,
    "ctc": CTCSearches,
    "transducer": TransducerSearches,
    "tdt": TDTSearches,
    "attention": AttentionSearches,
}


def searches_for(head: Head) -> Searches:
    name = type(head).__name__
    if not head.decodes:
        raise ModelError(f"The head {name} cannot decode. Give it a greedy_search, or name one in `search`.")
    if head.search not in SEARCHES:
        known = ", ".join(filter(None, SEARCHES))
        raise ModelError(f"The head {name} names the search {head.search!r}. Use one of: {known}.")
    return SEARCHES[head.search](head)


def greedy_search(head: Head, encoded: tf.Tensor, lengths: tf.Tensor) -> Labels:
    """The likeliest label at every step, for an encoder's output `[B, T, D]`."""
    return searches_for(head).greedy(encoded, lengths)
