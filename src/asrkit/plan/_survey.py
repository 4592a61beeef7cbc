"""Finding the facts: from each corpus's transcripts, and from a sample of its audio where that matters."""

import dataclasses
import math
import statistics
import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from asrkit._console import log
from asrkit.config import Config
from asrkit.data import Shards
from asrkit.inference import Recognizer
from asrkit.models import SpeechModel
from asrkit.plan._facts import CorpusFacts, DeviceFacts, Facts, Fit, StartFacts
from asrkit.plan._memory import device_memory
from asrkit.pretrained import FAMILIES, Languages, StoredModel
from asrkit.runtime import Runtime, graph_options, has_native_bfloat16
from asrkit.scoring import Hypothesis, score
from asrkit.store import build_stored, family_of
from asrkit.text import MARKER, Tokenizer, error_unit, letter_cases, scoring_normalizer, vocabulary_cases

_TEXTS_READ, _UTTERANCES_HEARD = 2000, 16


@dataclasses.dataclass(frozen=True)
class _Hearing:
    cer: float | None = None
    language: str | None = None
    seconds: float = 0.0


def survey(
    config: Config,
    corpora: Sequence[Shards],
    start: StoredModel | None,
    runtime: Runtime,
    *,
    labelled: bool = True,
    given_model: object = None,
) -> Facts:
    """`config` holds what the user stated, and `given_model` is what they gave in Python."""
    devices = DeviceFacts(
        gpus=runtime.replicas if runtime.target == "gpu" else 0,
        has_bfloat16=has_native_bfloat16(runtime.target),
        memory_bytes=device_memory(runtime) if start else None,
    )
    facts = Facts(
        corpora=tuple(map(_read, corpora)),
        devices=devices,
        labelled=labelled,
        given_model="trained" if _is_trained(given_model) else "new" if given_model else "no",
    )
    if start is None:
        return facts
    with graph_options(target=runtime.target):
        return _with_start(facts, config, corpora, start)


def _is_trained(model: object) -> bool:
    """A published model has a family, and training notes the longest utterance."""
    return isinstance(model, SpeechModel) and bool(family_of(model) or model.longest_seconds)


def _family(spec: dict) -> str | None:
    """Whose layers the model has. The advice on prompts and windows follows those, and not the weights."""
    return spec["frontend"]["type"] if spec["frontend"]["type"] in FAMILIES else None


def _spread(rows: Sequence[int], count: int) -> list[int]:
    return [rows[place] for place in np.linspace(0, len(rows), min(count, len(rows)), False, dtype=int)]


def _sample(shards: Shards) -> tuple[list[int], list[str]]:
    """Rows from all over the corpus, and their words without markers such as `<unk>`."""
    rows = _spread(range(len(shards)), _TEXTS_READ)
    return rows, [" ".join(MARKER.sub(" ", shards.texts[row]).split()) for row in rows]


def _read(shards: Shards) -> CorpusFacts:
    rows, texts = _sample(shards)
    cases = [count for text in texts if (count := len(letter_cases([text])))]
    seconds = max(int(shards.samples[rows].sum()), 1) / shards.sample_rate
    return CorpusFacts(
        utterances=len(shards),
        seconds=shards.seconds,
        characters_per_second=sum(map(len, texts)) / seconds,
        has_one_case=cases.count(1) > len(texts) / 2,
        unit=error_unit(texts),
        languages=Languages(frozenset(shards.languages)),
    )


def _with_start(facts: Facts, config: Config, corpora: Sequence[Shards], stored: StoredModel) -> Facts:
    model = build_stored(stored, config.init_from)
    decodes = any(head.decodes for head in model.heads.values())
    detects = any(head.prompt_options().get("language") == "auto" for head in model.heads.values())
    detects &= config.finetune.language is None
    surveyed, seconds = list(facts.corpora), [0.0]
    recognizer = Recognizer(model, stored.tokenizer) if decodes and facts.labelled else None
    for place, (corpus, shards) in enumerate(zip(facts.corpora, corpora, strict=True)):
        if recognizer is None:
            break
        fit, hearing = _fit(shards, stored.tokenizer, config), _Hearing()
        if fit.is_spelled_in_bytes or (detects and "" in corpus.languages.named) or config.train.minutes:
            log.info("Trying %s on a sample of %s", config.init_from, shards.source)
            hearing = _listen(recognizer, shards, config.data.max_seconds)
        seconds.append(hearing.seconds)
        surveyed[place] = dataclasses.replace(
            corpus,
            fit=dataclasses.replace(fit, cer=hearing.cer),
            languages=corpus.languages._replace(heard=hearing.language),
        )
    start = StartFacts(
        spec=stored.spec,
        family=_family(stored.spec),
        parameters=sum(math.prod(weight.shape) for weight in model.weights),
        learnable={name: math.prod(x.shape) for name, x in model.named_weights().items() if x.trainable},
        frame_seconds=model.frame_seconds,
        decodes=decodes,
        writes_both_cases=decodes and len(vocabulary_cases(stored.tokenizer)) == 2,
        decoding_seconds=max(seconds),
    )
    return dataclasses.replace(facts, corpora=tuple(surveyed), start=start)


def _fit(shards: Shards, tokenizer: Tokenizer, config: Config) -> Fit:
    replacing = dataclasses.replace(tokenizer.normalizer, replace=config.tokenizer.replace)
    tokenizer = tokenizer.with_normalizer(replacing) if config.tokenizer.replace else tokenizer
    cases = vocabulary_cases(tokenizer)
    recase = str.upper if cases == {"upper"} else str.lower
    sample = list(map(recase, _sample(shards)[1]))
    # One rare letter matters, so every transcript is looked through.
    texts = (MARKER.sub(" ", text) for text in shards.texts)
    lost = tokenizer.lost_characters(texts if len(cases) == 2 else map(recase, texts))
    letters = {x: count for x, count in lost.items() if unicodedata.category(x)[0] in "LMN"}
    return Fit(
        tokens_per_character=sum(map(len, tokenizer.encode_batch(sample))) / max(sum(map(len, sample)), 1),
        lost_letter_share=sum(letters.values()) / max(sum(map(len, shards.texts)), 1),
        lost_marks=frozenset(lost.keys() - letters.keys()),
        writes_marks=not tokenizer.lost_characters(["."]),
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
        languages = [recognizer.language_code(shards.languages[row]) for row in half]
        found = recognizer.transcribe_batch(
            list(map(shards.audio, half)), shards.sample_rate, languages=languages, timestamps="none"
        )
        seconds = (time.perf_counter() - started) / len(half)
        for row, transcript in zip(half, found, strict=True):
            errors.append(min(score([Hypothesis("", shards.texts[row], transcript.text)]).cer, 1.0))
            if transcript.language:  # A language counts for more where it gave the right words.
                votes[transcript.language] += 1.1 - errors[-1]
    return _Hearing(statistics.median(errors), max(votes, key=votes.__getitem__, default=None), seconds)
