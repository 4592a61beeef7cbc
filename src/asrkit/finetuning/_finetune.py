"""`asrkit finetune`, from Python. TensorFlow is imported only once the arguments have passed."""

import dataclasses
import gc
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from asrkit._console import log, show_logs
from asrkit._tensorflow import import_quietly
from asrkit.cluster import find_cluster
from asrkit.config import Config, load_config
from asrkit.errors import ConfigError
from asrkit.runtime import use_compile_cache
from asrkit.scoring import difference_interval, read_hypotheses, score
from asrkit.training import DEV_BEST, DEV_START, Callback, Run, monitor_for, train, written_config

Source = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gain:
    """What fine-tuning did to the dev score.

    Attributes:
        run: The finished run.
        metric: "wer" or "cer".
        before: That of the model to start from, or None if it cannot decode.
        interval: The paired 95% interval of `after - before`.
    """

    run: Run
    metric: str
    before: float | None
    after: float
    interval: tuple[float, float] | None
    utterances: int


def finetune(
    model: Source,
    corpus: Source,
    out: Source,
    *,
    dev: Source | None = None,
    minutes: float | None = None,
    overrides: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
) -> Gain:
    """Fine-tune `model` on `corpus`, with settings that suit the two. The same call again resumes the run.

    Args:
        model: A Hugging Face id, a model folder or a run folder.
        out: The run folder. Its config.yaml is an ordinary config, with all that was chosen.
        dev: A corpus to score on. By default, a part of `corpus` is held out.
        minutes: About how long to take, downloading and preparing aside. It is turned into updates once.
            By default, the length follows from the amount of speech.
        overrides: `key.path=value`, in place of what would be chosen.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise ConfigError(f"--minutes is {minutes}. Give a positive number.")
    show_logs()
    places = {"init_from": model, "data.train": corpus, "data.dev": dev, "run_dir": out}
    stated = [*(_path_override(key, path) for key, path in places.items() if path is not None), *overrides]
    config = load_config(None, stated)
    if minutes is not None and config.train.model_fields_set & {"max_steps", "max_epochs"}:
        raise ConfigError("--minutes and train.max_steps or max_epochs both set the length. Give one.")

    if any(config.run_dir.glob("checkpoints/step-*")) and (file := written_config(config.run_dir)):
        log.info("%s has begun, so it keeps the settings and the length in %s.", config.run_dir, file)
        config = load_config(file, stated)
    else:
        config = _plan(config, stated, minutes)
    if not config.data.dev and not config.data.dev_share:
        raise ConfigError(
            "Fine-tuning needs a dev corpus to show its gain. Give --dev, or set data.dev_share."
        )
    return _gain(train(config, callbacks=callbacks))


def _path_override(key: str, path: Source) -> str:
    """The shell has expanded what was meant as a variable, so a dollar sign that is left is the name's."""
    return f"{key}={json.dumps(os.fspath(path).replace('$', '$$'), ensure_ascii=False)}"


def _plan(config: Config, stated: Sequence[str], minutes: float | None) -> Config:
    if find_cluster(config.cluster):
        raise ConfigError(
            "finetune chooses its settings on one machine. Start it there, stop it after its first "
            "checkpoint, and give the config.yaml that it wrote to `asrkit train` on every worker."
        )
    with monitor_for(config) as monitor, monitor.phase("choosing the settings"):
        use_compile_cache()
        import_quietly()
        from asrkit.finetuning._planning import plan

        config = plan(stated, minutes)
    gc.collect()  # The trial's model.
    return config


def _gain(run: Run) -> Gain:
    metric, folder = run.config.train.metric, Path(run.config.run_dir)
    after = read_hypotheses(folder / DEV_BEST)
    before = read_hypotheses(folder / DEV_START) if (folder / DEV_START).exists() else None
    return Gain(
        run=run,
        metric=metric,
        before=getattr(score(before), metric) if before else None,
        after=getattr(score(after), metric),
        interval=difference_interval(before, after, metric) if before else None,
        utterances=len(after),
    )
