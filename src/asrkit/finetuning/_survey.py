"""What `finetune` finds out about a model and a corpus before it chooses."""

import dataclasses
import math
import statistics
import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from asrkit.config import Config
from asrkit.data import Shards
from asrkit.inference import Recognizer
from asrkit.models import Spec, SpeechModel
from asrkit.pretrained import Situation
from asrkit.scoring import Hypothesis, score
from asrkit.text import Tokenizer, is_unspaced, letter_cases, scoring_normalizer, vocabulary_cases

_TEXTS_READ, _UTTERANCES_HEARD = 2000, 16
_MOST_LOST_LETTERS = 0.3
# A model that needs this many tokens for a character, and gets this many wrong, never learned the script.
_SPELLED_IN_BYTES, _NOT_UNDERSTOOD = 1.5, 0.7


@dataclasses.dataclass(frozen=True)
class Script:
    """How the transcripts are written, and how well the model's vocabulary spells them."""

    cases: set[str]
    vocabulary_cases: set[str]
    is_unspaced: bool
    characters_per_second: float
    tokens_per_character: float
    lost_letter_share: float
    loses_punctuation: bool


@dataclasses.dataclass(frozen=True)
class Survey:
    """The facts.

    Attributes:
        learnable: The names of the weights that can learn.
        decoding_seconds: What the model takes for an utterance, on this machine.
    """

    spec: Spec
    situation: Situation
    script: Script
    learnable: list[str]
    utterances: int
    frame_seconds: float
    decoding_seconds: float


@dataclasses.dataclass(frozen=True)
class _Hearing:
    cer: float = 1.0
    language: str | None = None
    seconds: float = 0.0


def survey(
    config: Config, spec: Spec, model: SpeechModel, tokenizer: Tokenizer, shards: Shards, gpus: int
) -> Survey:
    script = _read_script(shards, tokenizer)
    decodes = any(head.decodes for head in model.heads.values())
    hearing = (
        _listen(Recognizer(model, tokenizer), shards, config.data.max_seconds) if decodes else _Hearing()
    )
    never_learned = script.tokens_per_character > _SPELLED_IN_BYTES and hearing.cer > _NOT_UNDERSTOOD
    cannot_write = not decodes or script.lost_letter_share > _MOST_LOST_LETTERS or never_learned
    situation = Situation(
        parameters=sum(math.prod(weight.shape) for weight in model.weights),
        hours=shards.seconds / 3600,
        longest_seconds=int(shards.samples.max()) / shards.sample_rate,
        languages=frozenset(shards.languages),
        heard_language=hearing.language,
        needs_new_head=bool(config.tokenizer.kind)
        or (cannot_write and not (decodes and config.tokenizer.extends)),
        adds_tokens=config.tokenizer.extends,
        gpus=gpus,
    )
    learnable = [name for name, weight in model.named_weights().items() if weight.trainable]
    return Survey(spec, situation, script, learnable, len(shards), model.frame_seconds, hearing.seconds)


def _spread(rows: Sequence[int], count: int) -> list[int]:
    return [rows[place] for place in np.linspace(0, len(rows), min(count, len(rows)), False, dtype=int)]


def _read_script(shards: Shards, tokenizer: Tokenizer) -> Script:
    rows = _spread(range(len(shards)), _TEXTS_READ)
    texts = [shards.texts[row] for row in rows]
    known = vocabulary_cases(tokenizer)
    in_its_case = [text.upper() if known == {"upper"} else text.lower() for text in texts]
    characters = max(sum(map(len, texts)), 1)
    lost = tokenizer.lost_characters(in_its_case)
    lost_letters = sum(count for x, count in lost.items() if unicodedata.category(x)[0] in "LMN")
    return Script(
        cases=letter_cases(texts),
        vocabulary_cases=known,
        is_unspaced=sum(sum(map(is_unspaced, text)) for text in texts) > characters / 2,
        characters_per_second=characters * shards.sample_rate / max(int(shards.samples[rows].sum()), 1),
        tokens_per_character=sum(map(len, tokenizer.encode_batch(in_its_case))) / characters,
        lost_letter_share=lost_letters / characters,
        loses_punctuation=lost.total() > lost_letters,
    )


def _listen(recognizer: Recognizer, shards: Shards, max_seconds: float) -> _Hearing:
    """Transcribe a sample, in two halves. The first pays for tracing, so the second is timed."""
    words = scoring_normalizer("default")
    short = np.flatnonzero(shards.samples <= max_seconds * shards.sample_rate).tolist()
    rows = _spread(
        [row for row in _spread(short, _TEXTS_READ) if words(shards.texts[row])], _UTTERANCES_HEARD
    )
    if not rows:
        return _Hearing()
    errors, votes = [], defaultdict[str, float](float)
    for half in filter(None, (rows[::2], rows[1::2])):
        started = time.perf_counter()
        languages = [shards.languages[row] or None for row in half]
        found = recognizer.transcribe_batch(
            list(map(shards.audio, half)), shards.sample_rate, languages=languages, timestamps="none"
        )
        seconds = (time.perf_counter() - started) / len(half)
        for row, transcript in zip(half, found, strict=True):
            errors.append(min(score([Hypothesis("", shards.texts[row], transcript.text)]).cer, 1.0))
            if transcript.language:  # A language counts for more where it gave the right words.
                votes[transcript.language] += 1.1 - errors[-1]
    return _Hearing(statistics.median(errors), max(votes, key=votes.__getitem__, default=None), seconds)
