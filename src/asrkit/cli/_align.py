"""`asrkit align`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import escape_controls
from asrkit.cli import _recognition as shared
from asrkit.cli._recognition import Format


def align(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="Whisper, or a model with a CTC or transducer head.")
    ],
    audio: Annotated[str, typer.Argument(metavar="AUDIO", help="An audio file of any length.")],
    transcript: Annotated[
        Path | None, typer.Argument(metavar="[TRANSCRIPT]", help="A text file of what is said in it.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="What is said, in place of a file.")] = None,
    form: Annotated[
        Format, typer.Option("--format", help="text has a line per word: start, end, confidence, word.")
    ] = Format.TEXT,
    max_line_width: shared.MaxLineWidth = None,
    max_lines: shared.MaxLines = None,
    head: shared.Head = None,
    language: shared.Language = None,
    channel: shared.Channel = None,
    track: shared.Track = None,
    vad: shared.Vad = None,
    piece_seconds: shared.PieceSeconds = None,
    attention_context: shared.AttentionContext = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Find when each word of a known transcript is said."""
    from asrkit._textfiles import read_lines

    if (transcript is None) == (text is None):
        raise typer.BadParameter('give either a text file or --text "the words".', param_hint="TRANSCRIPT")
    layout = shared.subtitle_layout(form, max_line_width=max_line_width, max_lines=max_lines)
    said = " ".join(line for _, line in read_lines(transcript)) if transcript else text or ""
    shared.check_audio(audio)
    recognizer = shared.load_recognizer(
        model,
        trust_code=trust_code,
        head=head,
        language=language,
        vad=vad,
        piece_seconds=piece_seconds,
        attention_context=attention_context,
        device=device,
        precision=precision,
    )
    result = recognizer.align(audio, said, channel=channel, track=track)
    if form != Format.TEXT:
        print(shared.formatted(result, audio, form, **layout), end="")
        return
    for word in result.words:
        print(f"{word.start:.3f}\t{word.end:.3f}\t{word.confidence:.3f}\t{escape_controls(word.text)}")
