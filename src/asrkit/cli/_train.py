"""`asrkit train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit._console import log
from asrkit.cli._hints import command, short
from asrkit.errors import ConfigError

if TYPE_CHECKING:
    from asrkit.config import Config


def train(
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A YAML file, or a recipe's name. Without it, the settings say everything."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Settings that override the file's."),
    ] = None,
) -> None:
    """Train a model. The same command again resumes the run."""
    from asrkit import training

    if config is None and not overrides:
        raise ConfigError(
            "Give --config with a file or a recipe, such as quickstart, or at least data.train=CORPUS."
        )
    run = training.train(config, overrides or ())
    if run.language_model:
        log.info("%s", run.language_model.describe())
    if run.is_chief and any(head.decodes for head in run.model.heads.values()):
        _suggest_next(run.config)


def _suggest_next(config: "Config") -> None:
    import asrkit
    from asrkit.corpora import read_corpus

    run_dir, dev = short(config.run_dir), [corpus.path for corpus in config.data.dev]
    if dev != ["quickstart:dev"]:
        log.info("Next, try:\n  %s", command("transcribe", run_dir, "AUDIO"))
        return
    sample = next(iter(read_corpus(dev[0], cache_dir=config.data.cache_dir)))
    file = short(Path(sample.audio.path))
    # The quickstart downloads nothing, not even the voice detector.
    log.info(
        "A synthetic voice that the model never heard says %r:\n  %s",
        sample.text,
        command("transcribe", run_dir, file, "--vad", "off"),
    )
    print(asrkit.load(config.run_dir, trust_code=True, vad="off").transcribe(file).text, flush=True)
    log.info("Next, try:\n  %s", command("evaluate", run_dir, dev[0], "--report", "report.html"))
