"""The parts of a transcript: words, and the segments that they form."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Word:
    """A word or, in a script without spaces, a token.

    Attributes:
        start, end: Seconds into the recording; `None` from a model that cannot time words.
        confidence: The lowest probability among its tokens.
        attached: Whether it follows the word before it with no space.
        starts_turn: Whether the speaker changes here.
        tokens, log_probs: The model's ids for it, and the natural logs of their probabilities.
    """

    text: str
    start: float | None
    end: float | None
    confidence: float
    attached: bool = False
    starts_turn: bool = False
    tokens: tuple[int, ...] = field(default=(), repr=False, compare=False)
    log_probs: tuple[float, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of the recording, in seconds, and what was said in it.

    Attributes:
        language: Its code, from a model that is told it or detects it.
        starts_turn: Whether the speaker changes where it begins.
        tokens, avg_logprob: The model's ids for its text, and their mean log probability.
        no_speech_prob: That the piece of audio which it lies in holds no speech: by the model if that has a
            say on it, or else by the voice detector. `None` with neither.
        temperature: Above 0 where the text was sampled, as after a loop.
    """

    text: str
    start: float
    end: float
    language: str | None = None
    starts_turn: bool = False
    tokens: tuple[int, ...] = field(default=(), repr=False)
    avg_logprob: float = field(default=0.0, repr=False, compare=False)
    no_speech_prob: float | None = field(default=None, repr=False, compare=False)
    temperature: float = field(default=0.0, repr=False)


def join_words(words: Iterable[Word]) -> str:
    return "".join(word.text if word.attached else f" {word.text}" for word in words).lstrip()
