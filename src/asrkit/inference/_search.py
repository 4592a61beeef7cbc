"""The options that choose and steer the search."""

import dataclasses
import difflib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from asrkit.errors import ConfigError
from asrkit.text import HotwordScorer, NGramModel, NGramScorer, Scorer, SumScorer, Tokenizer

_STEERED_BEAM = 8
_MAX_BEAM = 1024
_TIMESTAMPS, _TASKS = ("none", "segment", "word"), ("transcribe", "translate")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """The keyword options of a recogniser's methods. With none of them, a model searches in its own way.

    Args:
        beam: Hypotheses to keep. By default 1, or what a Whisper was saved with; but at least 8 with
            `nbest`, `lm`, `hotwords` or `scorer`.
        nbest: Texts to list in the transcript's `nbest`.
        lm: An n-gram model, or the path of an ARPA file.
        lm_weight: The weight of its log probabilities.
        word_bonus: What it adds for each word, so that it does not favour fewer words.
        hotwords: Phrases to favour.
        hotword_weight: The bonus for each of their letters.
        scorer: A scorer of your own.
        ctc_weight: The CTC head's share of the score in an attention decoder's beam search.
        stream: Decode chunk by chunk, as `Recognizer.stream` does.
        chunk_ms: The length of those chunks. It implies `stream`.
        timestamps: "word", "segment" or "none". For Whisper, words take a little longer, and segments are
            marked by its own timestamp tokens.
        language, task: For Whisper, in place of what the model is set to.
        prompt: For Whisper: text to go on from, which shows it spellings and a style.
        previous_text: For Whisper: go on, in each piece of a long recording, from the text before it.
    """

    beam: int | None = None
    nbest: int = 1
    lm: NGramModel | str | os.PathLike[str] | None = None
    lm_weight: float = 0.3
    word_bonus: float = 1.0
    hotwords: Sequence[str] = ()
    hotword_weight: float = 1.0
    scorer: Scorer | None = None
    ctc_weight: float = 0.3
    stream: bool = False
    chunk_ms: float | None = None
    timestamps: str = "word"
    language: str | None = None
    task: str | None = None
    prompt: str | None = None
    previous_text: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "hotwords", (self.hotwords,) if isinstance(self.hotwords, str) else tuple(self.hotwords)
        )
        for name, value in ("nbest", self.nbest), ("beam", self.width):
            if not 1 <= value <= _MAX_BEAM or value != math.floor(value):
                raise ConfigError(f"{name} is {value}. Give a whole number from 1 to {_MAX_BEAM}.")
        if self.nbest > self.width:
            raise ConfigError(f"nbest is {self.nbest}, but the beam keeps only {self.width}. Widen the beam.")
        if not 0 <= self.ctc_weight < 1:
            raise ConfigError(f"ctc_weight is {self.ctc_weight}. Give a number from 0 up to, but below, 1.")
        for name, choices in ("timestamps", _TIMESTAMPS), ("task", (*_TASKS, None)):
            if (chosen := getattr(self, name)) not in choices:
                raise ConfigError(f"{name} is {chosen!r}. Use one of: {', '.join(filter(None, choices))}.")
        if self.streams and not self.is_greedy:
            raise ConfigError("A stream is decoded greedily. Leave out beam, nbest, lm and hotwords.")

    @property
    def _steered(self) -> bool:
        return self.lm is not None or bool(self.hotwords) or self.scorer is not None

    @property
    def width(self) -> int:
        if self.beam is not None:
            return self.beam
        return max(self.nbest, _STEERED_BEAM) if self._steered or self.nbest > 1 else 1

    @property
    def is_greedy(self) -> bool:
        return self.width == 1 and not self._steered

    @property
    def streams(self) -> bool:
        return self.stream or self.chunk_ms is not None

    def build_scorer(self, tokenizer: Tokenizer) -> Scorer | None:
        scorers = [] if self.scorer is None else [self.scorer]
        if self.lm is not None:
            model = self.lm if isinstance(self.lm, NGramModel) else NGramModel(self.lm)
            scorers.append(NGramScorer(model, tokenizer, weight=self.lm_weight, word_bonus=self.word_bonus))
        if self.hotwords:
            scorers.append(HotwordScorer(self.hotwords, tokenizer, weight=self.hotword_weight))
        return SumScorer(scorers) if len(scorers) > 1 else next(iter(scorers), None)


def search_from(options: dict[str, Any]) -> Search:
    check_keywords(options, [field.name for field in dataclasses.fields(Search)])
    return Search(**options)


def check_keywords(given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
            raise ConfigError(f"There is no option {name!r}. {fix}")
