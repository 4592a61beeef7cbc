"""`asrkit finetune`, from Python."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from asrkit.config import load_config
from asrkit.errors import ConfigError
from asrkit.run import DEV_BEST, DEV_START
from asrkit.scoring import difference_interval, read_hypotheses, score
from asrkit.training import Callback, LanguageModelGain, Run, train

Source = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gain:
    """What fine-tuning did to the dev score.

    Attributes:
        run: The finished run.
        metric: "wer" or "cer".
        before: That of the model to start from, or None if it cannot decode.
        interval: The paired 95% interval of `after - before`.
        language_model: What an n-gram model adds to `after`, if one was tried.
    """

    run: Run
    metric: str
    before: float | None
    after: float
    interval: tuple[float, float] | None
    utterances: int
    language_model: LanguageModelGain | None = None


def finetune(
    model: Source,
    corpus: Source | Sequence[Source],
    out: Source,
    *,
    dev: Source | None = None,
    minutes: float | None = None,
    text: Source | Sequence[Source] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    overrides: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
) -> Gain:
    """Fine-tune `model` on `corpus`, with settings that suit the two. The same call again resumes the run.

    It is `train` with `init_from`, `data.train` and `run_dir` set, and a report of the gain.

    Args:
        model: A Hugging Face id, a model folder or a run folder.
        corpus: One corpus, or several.
        out: The run folder. Its config.yaml is an ordinary config, with all that was chosen.
        dev: A corpus to score on. By default, a part of each corpus is held out.
        minutes: About how long to take, downloading and preparing aside. It is turned into updates once.
            By default, the length follows from the amount of speech.
        text: More text for the language model, a sentence on each line. With it, any model gets one.
        columns, encoding: As for `read_corpus`, for every corpus.
        overrides: `key.path=value`, in place of what would be chosen.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise ConfigError(f"--minutes is {minutes}. Give a positive number.")
    reading = {
        key: value for key, value in (("columns", dict(columns or {})), ("encoding", encoding)) if value
    }
    corpora, texts = ([x] if isinstance(x, str | os.PathLike) else x for x in (corpus, text))
    settings = {
        "init_from": _literal(model),
        "data.train": [{"path": _literal(each), **reading} for each in corpora],
        "data.dev": dev and [{"path": _literal(dev), **reading}],
        "language_model.text": list(map(_literal, texts)) or None,
        "language_model.encoding": encoding if texts else None,
        "train.minutes": minutes,
        "run_dir": _literal(out),
    }
    stated = [f"{key}={json.dumps(x, ensure_ascii=False)}" for key, x in settings.items() if x is not None]
    config = load_config(None, [*stated, *overrides])
    if config.data.goes_without_dev:
        raise ConfigError(
            "Fine-tuning needs a dev corpus to show its gain. Give --dev, or set data.dev_share."
        )
    return _gain(train(config, callbacks=callbacks))


def _literal(path: Source) -> str:
    """The shell has expanded what was meant as a variable, so a dollar sign that is left is the name's."""
    return os.fspath(path).replace("$", "$$")


def _gain(run: Run) -> Gain:
    metric, folder = run.config.train.metric, Path(run.config.run_dir)
    if run.best_score is None:
        raise ConfigError(
            f"The model is in {folder}, but its gain cannot be shown: there were too few utterances to hold "
            "any out as dev. Score it with `asrkit evaluate`."
        )
    after = read_hypotheses(folder / DEV_BEST)
    before = read_hypotheses(folder / DEV_START) if (folder / DEV_START).exists() else None
    return Gain(
        run=run,
        metric=metric,
        before=getattr(score(before), metric) if before else None,
        after=getattr(score(after), metric),
        interval=difference_interval(before, after, metric) if before else None,
        utterances=len(after),
        language_model=run.language_model,
    )
