"""An n-gram model for a fine-tuned model: built from its transcripts, tuned on dev, and kept if it helps."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from asrkit import inference
from asrkit._console import log, quietly
from asrkit._textfiles import encoding_beside
from asrkit.corpora import prepared_corpus, read_sentences
from asrkit.errors import ConfigError
from asrkit.run import writing
from asrkit.text import error_unit, scoring_normalizer, train_ngram_model
from asrkit.training import Run

_ORDER, _ORDER_BY_CHARACTER = 4, 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelGain:
    """The dev error rate `without` the language model and `with_it`. It is `kept` if it lowers that."""

    metric: str
    without: float
    with_it: float
    kept: bool


@dataclasses.dataclass(frozen=True)
class Texts:
    """The files of `--text`."""

    sources: Sequence[str]
    encoding: str | None

    def __iter__(self) -> Iterator[str]:
        for source in self.sources:
            yield from read_sentences(source, encoding=encoding_beside(source, self.encoding))

    def check(self) -> None:
        """Read them through, so that a fault does not wait for the end of the training."""
        for source in self.sources:
            if not sum(bool(line.strip()) for line in Texts([source], self.encoding)):
                raise ConfigError(f"--text {source} holds no text. Give a file with a sentence on each line.")


def add_language_model(run: Run, texts: Texts) -> LanguageModelGain:
    """A second call, for the same weights and text, only reads what the first one found."""
    folder, language = Path(os.path.realpath(run.config.run_dir / "model")), run.config.tokenizer.language
    spelled, normalized = run.tokenizer.normalizer, scoring_normalizer("default", language=language)
    dev = [text for shards in run.dev_corpora for text in shards.texts]
    in_dev, metric = set(map(normalized, dev)), error_unit(dev)

    def sentences() -> Iterator[str]:
        transcripts = (text for shards in run.train_corpora for text in shards.texts)
        # With the dev sentences in it, the language model would seem better than it is, and get too much say.
        return map(spelled, chain(transcripts, (line for line in texts if normalized(line) not in in_dev)))

    digest = hashlib.sha256()
    for sentence in sentences():
        digest.update(f"{sentence}\n".encode(errors="backslashreplace"))
    with quietly():  # One for earlier weights is about to be replaced.
        old = inference.own_lm_record(folder)
    if old and (old["text"] == digest.hexdigest()[:16] or not texts.sources):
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


def _build_and_tune(run: Run, sentences: Iterator[str], arpa: Path, metric: str) -> dict[str, Any]:
    order = _ORDER if metric == "wer" else _ORDER_BY_CHARACTER
    device = "cpu" if str(run.config.devices).startswith("cpu") else "auto"
    train_ngram_model(sentences, arpa, order=order, language=run.config.tokenizer.language)
    recognizer = inference.load(run.config.run_dir, trust_code=True, device=device, vad="off", own_lm=False)
    tuning = inference.tune_lm(recognizer, prepared_corpus(run.dev_corpora), arpa)
    without, with_it = (getattr(each, metric) for each in (tuning.without_lm, tuning.evaluation.score))
    return {
        "lm_weight": tuning.lm_weight,
        "word_bonus": tuning.word_bonus,
        "prompt": next(iter(run.model.heads.values())).prompt_options(),
        "dev": {"metric": metric, "without": without, "with_it": with_it},
    }
