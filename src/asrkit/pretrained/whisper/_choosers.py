"""Choosing a window's next tokens: the likeliest, by sampling, or in a beam."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from asrkit.decoding import AttentionBeam, Decoded, ranked

_SEED = 0


@dataclasses.dataclass(frozen=True)
class Rules:
    """What holds for every way of decoding one window.

    Attributes:
        limit: The most tokens that there are positions for.
        restrict: Rules out, in logits `[V]`, what may not follow these tokens.
        sound_length: For tokens that end in a loop, how many are worth keeping; otherwise `None`.
    """

    end: int
    limit: int
    restrict: Callable[[np.ndarray, Sequence[int]], None]
    sound_length: Callable[[Sequence[int]], int | None]

    def log_probs(self, logits: np.ndarray, written: Sequence[int]) -> np.ndarray:
        """They take the place of `logits`."""
        self.restrict(logits, written)
        logits -= logits.max()
        logits -= np.log(np.exp(logits).sum())
        return logits


class Attempt(NamedTuple):
    """The best sequences, and how the first came out. If it `looped`, it has been cut."""

    best: list[Decoded]
    mean_log_prob: float
    looped: bool = False
    overflowed: bool = False
    temperature: float = 0.0


class Chooser(Protocol):
    """Extends `width` sequences."""

    width: int

    @property
    def done(self) -> bool: ...

    def choose(self, logits: np.ndarray) -> tuple[list[int], list[int]]:
        """From `[width, V]`, which sequence each of the next ones continues, and with which token."""


def _cut(labels: Decoded, length: int) -> Decoded:
    return dataclasses.replace(labels, ids=labels.ids[:length], log_probs=labels.log_probs[:length])


class Sampler:
    """One sequence for each temperature. At 0 it takes the likeliest token.

    Each has its own generator and the same seed, so batch mates change nothing.
    """

    def __init__(self, rules: Rules, temperatures: Sequence[float]) -> None:
        self._rules, self._temperatures, self.width = rules, temperatures, len(temperatures)
        self._generators = [np.random.default_rng([_SEED, place]) for place in range(self.width)]
        self._written = [Decoded(frames=None)] * self.width
        self._attempts: dict[int, Attempt] = {}

    @property
    def done(self) -> bool:
        return len(self._attempts) == self.width

    @property
    def attempts(self) -> list[Attempt]:
        return [self._attempts[place]._replace(temperature=t) for place, t in enumerate(self._temperatures)]

    def choose(self, logits: np.ndarray) -> tuple[list[int], list[int]]:
        labels = [
            self._rules.end if place in self._attempts else self._extend(place, row)
            for place, row in enumerate(logits)
        ]
        return list(range(self.width)), labels

    def _extend(self, place: int, logits: np.ndarray) -> int:
        rules, written, temperature = self._rules, self._written[place], self._temperatures[place]
        log_probs = rules.log_probs(logits, written.ids)
        if temperature:
            cumulative = np.exp((log_probs - log_probs.max()) / temperature).cumsum(dtype=np.float64)
            label = int(cumulative.searchsorted(self._generators[place].random() * cumulative[-1], "right"))
        else:
            label = int(log_probs.argmax())
        self._write(place, label, log_probs.item(label))
        return label

    def follow(self, labels: Sequence[int], log_probs: Sequence[float]) -> None:
        """For one sequence: take the tokens that a device has chosen, for as long as it goes on."""
        for label, log_prob in zip(labels, log_probs, strict=True):
            if not self.done:
                self._write(0, label, log_prob)

    def _write(self, place: int, label: int, log_prob: float) -> None:
        rules, written = self._rules, self._written[place]
        extended = self._written[place] = written.extended(label, log_prob)
        mean = sum(extended.log_probs) / len(extended.ids)
        if label == rules.end:
            self._attempts[place] = Attempt([written], mean)
        elif (length := rules.sound_length(extended.ids)) is not None:
            self._attempts[place] = Attempt([_cut(extended, length)], mean, looped=True)
        elif len(extended.ids) >= rules.limit:
            self._attempts[place] = Attempt([extended], mean, overflowed=True)


class Beam:
    """Stops as soon as its best path loops."""

    def __init__(self, rules: Rules, beam: AttentionBeam, width: int) -> None:
        self._rules, self._beam, self.width = rules, beam, width
        self._loop: Attempt | None = None

    @property
    def done(self) -> bool:
        return self._loop is not None or not self._beam.live

    @property
    def attempts(self) -> list[Attempt]:
        if self._loop is not None:
            return [self._loop]
        best = ranked(self._beam.ended)
        labels = best[0]
        mean = sum(labels.log_probs) / (len(labels.ids) + 1)
        return [Attempt(best, mean, overflowed=len(labels.ids) >= self._rules.limit)]

    def choose(self, logits: np.ndarray) -> tuple[list[int], list[int]]:
        beam = self._beam
        for row, path in zip(logits, beam.live, strict=False):
            self._rules.log_probs(row, path.labels.ids)
        beam.advance(logits[: len(beam.live)])
        if beam.live and (length := self._rules.sound_length(beam.live[0].labels.ids)) is not None:
            labels = beam.live[0].labels
            score = beam.live[0].score / len(labels.ids)
            if all(score > ended for ended, _ in beam.ended):
                cut = dataclasses.replace(_cut(labels, length), score=score)
                self._loop = Attempt([cut], sum(labels.log_probs) / len(labels.ids), looped=True)
            else:
                beam.live = []
        paths = (beam.live * self.width)[: self.width]  # Rows that it has no use for repeat others.
        return [path.parent for path in paths], [path.labels.ids[-1] for path in paths]
