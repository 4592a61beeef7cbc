"""Arguments and options of the commands that run a model."""

import enum
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from asrkit.inference import Recognizer, Transcript


class Format(enum.StrEnum):
    TEXT, JSON, SRT, VTT = "text", "json", "srt", "vtt"


ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model folder, a run folder, a Hugging Face id or an export.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="json, srt and vtt have times.")]
Head = Annotated[
    str | None, typer.Option(help="transducer, attention or ctc, for a model with several heads.")
]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the classes that the model names.")]
Language = Annotated[str | None, typer.Option(help="For Whisper: the language spoken, such as de.")]
Task = Annotated[str | None, typer.Option(help="For Whisper: transcribe or translate.")]
PieceSeconds = Annotated[
    float | None, typer.Option(help="Cut long audio into pieces of at most this; by default, as in training.")
]
Device = Annotated[str, typer.Option(help="auto (the first GPU, or else the CPU), cpu, gpu or gpu:N.")]
Precision = Annotated[
    str, typer.Option(help="float32, bfloat16, float16, or auto for bfloat16 on GPUs from Ampere on.")
]
Beam = Annotated[
    int | None, typer.Option(help="The beam's width. By default 1, or 8 with --lm or --hotwords.")
]
Lm = Annotated[Path | None, typer.Option(help="An ARPA language model, such as `asrkit lm` writes.")]
LmWeight = Annotated[float | None, typer.Option(help="Its weight; by default 0.3.")]
WordBonus = Annotated[float | None, typer.Option(help="What it adds for each word; by default 1.")]
Hotwords = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PHRASES", help="Phrases to favour, with commas between, or a file with one a line."
    ),
]
HotwordWeight = Annotated[
    float | None, typer.Option(help="The bonus for each of their letters; by default 1.")
]
CtcWeight = Annotated[
    float | None, typer.Option(help="The CTC head's share in an attention decoder's beam; by default 0.3.")
]
ChunkMs = Annotated[float | None, typer.Option(help="Stream in chunks of this many milliseconds.")]


def load_recognizer(
    model: str, *, device: str = "auto", precision: str = "float32", **options: Any
) -> "Recognizer":
    from asrkit.inference import claim_for_process, load

    claim_for_process(model, device, precision)
    return load(model, device=device, precision=precision, **options)


def search_options(*, hotwords: list[str] | None, **options: Any) -> dict[str, Any]:
    """The options that were given, as `asrkit.inference.Search` takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    if hotwords:
        given["hotwords"] = [phrase for entry in hotwords for phrase in _phrases(entry)]
    for name, needed in ("lm_weight", "lm"), ("word_bonus", "lm"), ("hotword_weight", "hotwords"):
        if name in given and needed not in given:
            raise typer.BadParameter(f"it needs --{needed}.", param_hint=f"--{name.replace('_', '-')}")
    return given


def _phrases(entry: str) -> list[str]:
    from asrkit._textfiles import read_lines

    if os.path.isfile(entry) or entry.endswith(".txt"):
        return [line for _, line in read_lines(entry)]
    return entry.split(",")


def formatted(transcript: "Transcript", form: Format, path: str) -> str:
    match form:
        case Format.JSON:
            return json.dumps({"file": path, **transcript.as_dict()}, ensure_ascii=False) + "\n"
        case Format.SRT:
            return transcript.as_srt()
        case Format.VTT:
            return transcript.as_vtt()
        case Format.TEXT:
            return transcript.text + "\n"
