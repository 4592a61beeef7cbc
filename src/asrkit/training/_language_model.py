"""An n-gram model for a fine-tuned model: built from its transcripts, tuned on dev, and kept if it helps."""

import dataclasses
import hashlib
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asrkit import inference
from asrkit._console import log, quietly
from asrkit._textfiles import encoding_beside
from asrkit.config import Config
from asrkit.corpora import prepared_corpus, read_sentences
from asrkit.errors import ConfigError
from asrkit.run import writing
from asrkit.shards import Shards
from asrkit.text import error_unit, scoring_normalizer, train_ngram_model

if TYPE_CHECKING:
    from asrkit.training._callbacks import Run

_ORDER, _ORDER_BY_CHARACTER = 4, 6
_CTC_BEAM = 16  # Its paths cost no pass through a network, and letters need more of them than words do.
_TUNING_SECONDS = 10 * 60  # Each pair of weights takes a beam search. Two numbers need no more speech.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelGain:
    """The dev error rate `without` the language model and `with_it`. It is `kept` if it lowers that."""

    metric: str
    without: float
    with_it: float
    kept: bool

    def describe(self) -> str:
        if not self.kept:
            return "A language model did not help, so none is kept. More text may help."
        return (
            f"A language model takes the {self.metric.upper()} from {self.without:.2%} to "
            f"{self.with_it:.2%}. It lies in the model's folder, and is used unless --lm is off."
        )


def check_text(config: Config) -> None:
    """Read it through, so that a fault does not wait for the end of the training."""
    settings = config.language_model
    for source in settings.text:
        if not sum(bool(line.strip()) for line in _lines(source, settings.encoding)):
            raise ConfigError(f"{source} holds no text. Give a file with a sentence on each line.")


def _lines(source: str, encoding: str | None) -> Iterator[str]:
    yield from read_sentences(source, encoding=encoding_beside(source, encoding))


def is_wanted(run: "Run") -> bool:
    settings = run.config.language_model
    if run.best_score is None:
        if settings.is_asked_for:
            raise ConfigError(
                f"The model is in {run.config.run_dir}, but has no language model: there is no dev corpus to "
                "tune one on. Give one, or build the language model with `asrkit lm`."
            )
        return False
    has_new_ctc = next(iter(run.model.heads)) == "ctc" and "ctc" in run.new_heads
    return settings.is_asked_for or (settings.build is None and has_new_ctc and bool(run.config.init_from))


def add_language_model(run: "Run") -> LanguageModelGain:
    """A second call, for the same weights and text, only reads what the first one found."""
    settings = run.config.language_model
    folder, language = Path(os.path.realpath(run.config.run_dir / "model")), run.config.tokenizer.language
    spelled, normalized = run.tokenizer.normalizer, scoring_normalizer("default", language=language)
    dev = [text for shards in run.dev_corpora for text in shards.texts]
    in_dev, metric = set(map(normalized, dev)), error_unit(dev)

    def sentences() -> Iterator[str]:
        transcripts = (text for shards in run.train_corpora for text in shards.texts)
        more = (line for source in settings.text for line in _lines(source, settings.encoding))
        # With the dev sentences in it, the language model would seem better than it is, and get too much say.
        return map(spelled, chain(transcripts, (line for line in more if normalized(line) not in in_dev)))

    digest = hashlib.sha256()
    for sentence in sentences():
        digest.update(f"{sentence}\n".encode(errors="backslashreplace"))
    with quietly():  # One for earlier weights is about to be replaced.
        old = inference.own_lm_record(folder)
    if old and (old["text"] == digest.hexdigest()[:16] or not settings.text):
        return LanguageModelGain(kept=old["kept"], **old["dev"])

    log.info("Building a language model, and tuning it on dev")
    with tempfile.TemporaryDirectory(prefix="asrkit-lm-") as aside:
        arpa = Path(aside, inference.OWN_LM)
        record = _build_and_tune(run, sentences(), arpa, metric)
        record["text"], found = digest.hexdigest()[:16], record["dev"]
        if old and old["kept"] and old["dev"]["with_it"] < found["with_it"]:
            log.warning(
                "With this text, dev has %.2f%%. The earlier language model is better, and stays.",
                100 * found["with_it"],
            )
            return LanguageModelGain(kept=True, **old["dev"])
        helps = found["with_it"] < found["without"]
        with writing(folder):
            inference.write_own_lm(folder, arpa if helps else None, record)
    return LanguageModelGain(kept=helps, **found)


def _build_and_tune(run: "Run", sentences: Iterator[str], arpa: Path, metric: str) -> dict[str, Any]:
    order = _ORDER if metric == "wer" else _ORDER_BY_CHARACTER
    device = "cpu" if str(run.config.devices).startswith("cpu") else "auto"
    train_ngram_model(sentences, arpa, order=order, language=run.config.tokenizer.language)
    recognizer = inference.load(run.config.run_dir, trust_code=True, device=device, vad="off", own_lm=False)
    beam = _CTC_BEAM if next(iter(run.model.heads)) == "ctc" else None
    dev = prepared_corpus(_sample(run.dev_corpora))
    tuning = inference.tune_lm(recognizer, dev, arpa, hedge=True, beam=beam)
    without, with_it = (getattr(each, metric) for each in (tuning.without_lm, tuning.evaluation.score))
    return {
        "lm_weight": tuning.lm_weight,
        "word_bonus": tuning.word_bonus,
        "beam": beam,
        "prompt": next(iter(run.model.heads.values())).prompt_options(),
        "dev": {"metric": metric, "without": without, "with_it": with_it},
    }


def _sample(corpora: Sequence[Shards]) -> list[Shards]:
    stride = math.ceil(sum(shards.seconds for shards in corpora) / _TUNING_SECONDS)
    return [shards.subset(np.arange(0, len(shards), stride)) for shards in corpora]
