"""An n-gram model for a fine-tuned model: built from its transcripts, tuned on dev, and kept if it helps."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from asrkit import inference
from asrkit._console import log, quietly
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
        return chain.from_iterable(read_sentences(source, encoding=self.encoding) for source in self.sources)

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
        record = inference.own_lm_record(folder)
    if record and (record.get("text") == digest.hexdigest()[:16] or not texts.sources):
        return LanguageModelGain(kept=record["kept"], **record["dev"])

    log.info("Building a language model, and tuning it on dev")
    with tempfile.TemporaryDirectory(prefix="asrkit-lm-") as aside, quietly():
        arpa, order = Path(aside, inference.OWN_LM), _ORDER if metric == "wer" else _ORDER_BY_CHARACTER
        train_ngram_model(sentences(), arpa, order=order, language=language)
        recognizer = inference.load(folder, trust_code=True, vad="off", own_lm=False)
        tuning = inference.tune_lm(recognizer, prepared_corpus(run.dev_corpora), arpa)
        without, with_it = (getattr(each, metric) for each in (tuning.without_lm, tuning.evaluation.score))
        found = {"metric": metric, "without": without, "with_it": with_it}
        record = {"lm_weight": tuning.lm_weight, "word_bonus": tuning.word_bonus, "dev": found}
        with writing(folder):
            kept = arpa if with_it < without else None
            inference.write_own_lm(folder, kept, record | {"text": digest.hexdigest()[:16]})
    return LanguageModelGain(kept=kept is not None, **found)
