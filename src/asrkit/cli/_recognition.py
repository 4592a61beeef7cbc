"""Arguments and options of the commands that run a model."""

import contextlib
import enum
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrkit._console import escape_controls, escape_controls_in_json
from asrkit.errors import ConfigError

if TYPE_CHECKING:
    from asrkit.inference import Recognizer, Transcript


class Format(enum.StrEnum):
    TEXT, JSON, SRT, VTT = "text", "json", "srt", "vtt"


class Timestamps(enum.StrEnum):
    NONE, SEGMENT, WORD = "none", "segment", "word"


# A path that starts with a folder's mark, or ends as lists of words do.
_FILE_NAME = re.compile(
    r"(\.{0,2}|~)[/\\].*|.*\.(txt|text|lst|list|csv|tsv|json|jsonl|yaml|yml|md|dat|dic|gz)", re.IGNORECASE
)

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model folder, a run folder, a Hugging Face id or an export.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="json, srt and vtt have times.")]
Head = Annotated[
    str | None, typer.Option(help="transducer, attention or ctc, for a model with several heads.")
]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the classes that the model names.")]
Language = Annotated[
    str | None, typer.Option(help="The language spoken: for Whisper as in de, for MMS as in deu.")
]
Prompt = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="For Whisper: text to go on from, with names as they are spelled."),
]
PreviousText = Annotated[
    bool, typer.Option("--previous-text", help="For Whisper: go on, in long audio, from the text so far.")
]
Channel = Annotated[
    int | None, typer.Option(min=0, help="The one channel to hear, from 0; by default, their average.")
]
Track = Annotated[
    int | None,
    typer.Option(min=0, help="The audio track to hear, from 0; by default, the one a player plays."),
]
Task = Annotated[str | None, typer.Option(help="For Whisper: transcribe or translate.")]
PieceSeconds = Annotated[
    float | None, typer.Option(help="Cut long audio into pieces of at most this; by default, as in training.")
]
AttentionContext = Annotated[
    int | None,
    typer.Option(
        metavar="FRAMES",
        help="For FastConformer models such as Parakeet: frames on each side to attend to, to save memory.",
    ),
]
Device = Annotated[str, typer.Option(help="auto (the first GPU, or else the CPU), cpu, gpu or gpu:N.")]
Precision = Annotated[
    str, typer.Option(help="float32, bfloat16, float16, or auto for bfloat16 on GPUs from Ampere on.")
]
Beam = Annotated[
    int | None,
    typer.Option(
        help="The beam's width. By default the model's own, or 8 with a language model or --hotwords."
    ),
]
Lm = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE|off",
        help="An ARPA language model, such as `asrkit lm` writes. By default, the model's own if it has one.",
    ),
]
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
Vad = Annotated[
    str | None,
    typer.Option(
        metavar="on|off|FOLDER",
        help="The voice detector, which keeps music and noise from the model. By default $ASRKIT_VAD, or on.",
    ),
]
MaxLineWidth = Annotated[
    int | None, typer.Option(min=1, help="For srt and vtt: the most characters in a line; by default 42.")
]
MaxLines = Annotated[
    int | None, typer.Option(min=1, help="For srt and vtt: the most lines in a cue; by default 2.")
]
ChunkMs = Annotated[float | None, typer.Option(help="Stream in chunks of this many milliseconds.")]


def load_recognizer(
    model: str,
    *,
    device: str = "auto",
    precision: str = "auto",
    upcoming: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Recognizer":
    """`upcoming` has the `paths`, `channel` and `track` that the voice detector may begin on meanwhile."""
    from asrkit import inference

    # What is wrong with these should not wait for TensorFlow.
    inference.Search(task=options.get("task"))
    inference.check_request(model, device, precision)
    detector = None
    if "vad" in options:  # The command is going to use it.
        is_export = inference.apparent_format(Path(model).expanduser())
        if detector := inference.choose_detector(options["vad"], download=not is_export):
            detector.load()
        options["vad"] = detector or "off"
    with inference.hearing_ahead(detector, **upcoming) if detector and upcoming else contextlib.nullcontext():
        inference.claim_for_process(model, device, precision)
        return inference.load(model, device=device, precision=precision, **options)


def search_options(*, hotwords: list[str] | None, **options: Any) -> dict[str, Any]:
    """The options that were given, as `asrkit.inference.Search` takes them."""
    from asrkit.inference import Search

    given = {name: value for name, value in options.items() if value is not None}
    if is_off := str(given.get("lm")) == "off":
        del given["lm"]
    if hotwords:
        given["hotwords"] = [phrase for entry in hotwords for phrase in _phrases(entry)]
    for name, needed in ("lm_weight", "lm"), ("word_bonus", "lm"), ("hotword_weight", "hotwords"):
        if name in given and needed not in given:
            raise typer.BadParameter(f"it needs --{needed}.", param_hint=f"--{name.replace('_', '-')}")
    Search(**given)  # What it refuses should not wait for TensorFlow.
    if "lm" in given and not os.path.isfile(given["lm"]):
        raise ConfigError(f"--lm {given['lm']}: there is no such file. `asrkit lm` writes one.")
    return given | {"lm": None} if is_off else given


def subtitle_layout(form: Format, **options: int | None) -> dict[str, int]:
    """The options that were given, as `Transcript.as_srt` takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    if given and form not in (Format.SRT, Format.VTT):
        name = next(iter(given))
        raise typer.BadParameter("it needs --format srt or vtt.", param_hint=f"--{name.replace('_', '-')}")
    return given


def _phrases(entry: str) -> list[str]:
    from asrkit._textfiles import read_lines

    if os.path.isfile(entry):
        return [line for _, line in read_lines(entry)]
    in_a_folder = "/" in entry and os.path.isdir(os.path.dirname(entry))
    if "," not in entry and (in_a_folder or _FILE_NAME.fullmatch(entry)):
        raise ConfigError(
            f"--hotwords {entry}: there is no such file. If it is a phrase, put a comma after it."
        )
    return [phrase for phrase in entry.split(",") if phrase.strip()] or [entry]


def check_audio(path: str) -> None:
    """Raise the AudioError of a file that is not there."""
    if not os.path.exists(path):
        from asrkit.audio import probe_audio

        probe_audio(path)


def json_line(content: dict[str, Any]) -> str:
    return escape_controls_in_json(json.dumps(content, ensure_ascii=False)) + "\n"


def formatted(transcript: "Transcript", path: str, form: Format, **layout: int) -> str:
    """Control characters, which a vocabulary may hold and a terminal would obey, are spelled out."""
    match form:
        case Format.JSON:
            return json_line({"file": path, **transcript.as_dict()})
        case Format.SRT:
            return escape_controls(transcript.as_srt(**layout))
        case Format.VTT:
            return escape_controls(transcript.as_vtt(**layout))
        case Format.TEXT:
            return escape_controls(transcript.text) + "\n"
