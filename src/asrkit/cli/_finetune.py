"""`asrkit finetune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit._console import log
from asrkit.cli._hints import command, short
from asrkit.cli._options import CorpusArgument

if TYPE_CHECKING:
    from asrkit.finetuning import Gain


def finetune(
    model: Annotated[str, typer.Argument(help="A Hugging Face id, a model folder or a run folder.")],
    corpus: CorpusArgument,
    out: Annotated[Path, typer.Option(metavar="RUN_DIR", help="Where the run lives.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY.PATH=VALUE]...", help="Settings in place of those that it would choose."
        ),
    ] = None,
    dev: Annotated[
        str | None, typer.Option(metavar="CORPUS", help="Score on this. By default, a part is held out.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help="About how long to take. By default, the amount of speech decides."),
    ] = None,
) -> None:
    """Fine-tune a model on a corpus, with no config. The same command again resumes the run."""
    from asrkit import finetuning

    gain = finetuning.finetune(model, corpus, out, dev=dev, minutes=minutes, overrides=overrides or ())
    print(_verdict(gain), flush=True)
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
