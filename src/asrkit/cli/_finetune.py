"""`asrkit finetune`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit._console import log
from asrkit.cli._hints import command, short
from asrkit.cli._options import ColumnOption, EncodingOption, parse_columns

if TYPE_CHECKING:
    from asrkit.finetuning import Gain

_SETTING = re.compile(r"[A-Za-z_][\w.]*\s*=")


def finetune(
    model: Annotated[str, typer.Argument(help="A Hugging Face id, a model folder or a run folder.")],
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="CORPUS... [KEY.PATH=VALUE]...",
            help="One corpus or several, and any settings in place of those that it would choose.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN_DIR", help="Where the run lives.")],
    dev: Annotated[
        str | None, typer.Option(metavar="CORPUS", help="Score on this. By default, a part is held out.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help="About how long to take. By default, the amount of speech decides."),
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="More text for the language model, with a sentence on each line."),
    ] = None,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Fine-tune a model on a corpus, with no config. The same command again resumes the run."""
    from asrkit import finetuning

    overrides = [each for each in arguments if _SETTING.match(each) and not os.path.exists(each)]
    corpora = [each for each in arguments if each not in overrides]
    if not corpora:
        raise typer.BadParameter("name a corpus to learn from.", param_hint="CORPUS")
    columns = parse_columns(column)
    gain = finetuning.finetune(
        model,
        corpora,
        out,
        dev=dev,
        minutes=minutes,
        text=text or (),
        columns=columns,
        encoding=encoding,
        overrides=overrides,
    )
    if not gain.run.is_chief:
        return
    print(_verdict(gain), flush=True)
    if lm := gain.language_model:
        print(lm.describe(), flush=True)
    run_dir, form = short(gain.run.config.run_dir), _export_format(gain)
    exported = f"{run_dir}-{form}" if form == "transformers" else f"{run_dir}.onnx"
    log.info(
        "Next, try:\n  %s\n  %s",
        command("transcribe", run_dir, "AUDIO"),
        command("export", run_dir, "--format", form, "--out", exported),
    )


def _verdict(gain: "Gain") -> str:
    opening = f"Dev {gain.metric.upper()} on {gain.utterances:,} utterances:"
    if gain.before is None or gain.interval is None:
        return f"{opening} {gain.after:.2%}."
    low, high = (100 * bound for bound in gain.interval)
    doubt = "" if high < 0 or low > 0 else " That may be chance."
    return (
        f"{opening} {gain.before:.2%} before, {gain.after:.2%} after. The change is "
        f"{100 * (gain.after - gain.before):+.2f} points (95% interval {low:+.2f} to {high:+.2f}).{doubt}"
    )


def _export_format(gain: "Gain") -> str:
    from asrkit.models import describe_model
    from asrkit.pretrained import FAMILIES

    return "transformers" if describe_model(gain.run.model)["frontend"]["type"] in FAMILIES else "onnx"
