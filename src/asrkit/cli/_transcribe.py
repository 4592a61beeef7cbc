"""`asrkit transcribe`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrkit._console import console, escape_controls, log, progress
from asrkit.cli import _recognition as shared
from asrkit.cli._app import printable
from asrkit.cli._options import OverwriteOption
from asrkit.cli._outputs import TranscriptFolder
from asrkit.cli._recognition import Format, Timestamps, formatted
from asrkit.errors import AudioError, ConfigError

if TYPE_CHECKING:
    from asrkit.inference import Recognizer, Stream

_READ_BYTES = 1 << 16


def transcribe(
    model: shared.ModelArgument,
    audio: Annotated[
        list[str] | None, typer.Argument(metavar="AUDIO...", help="Audio files of any length.")
    ] = None,
    form: shared.FormatOption = Format.TEXT,
    max_line_width: shared.MaxLineWidth = None,
    max_lines: shared.MaxLines = None,
    out_dir: Annotated[Path | None, typer.Option(help="Write a file for each recording here.")] = None,
    overwrite: OverwriteOption = False,
    beam: shared.Beam = None,
    nbest: Annotated[int | None, typer.Option(help="List this many texts, with --format json.")] = None,
    lm: shared.Lm = None,
    lm_weight: shared.LmWeight = None,
    word_bonus: shared.WordBonus = None,
    hotwords: shared.Hotwords = None,
    hotword_weight: shared.HotwordWeight = None,
    ctc_weight: shared.CtcWeight = None,
    stream: Annotated[
        bool,
        typer.Option(
            "--stream", help="Decode chunk by chunk. With no AUDIO, read 16-bit mono PCM from standard input."
        ),
    ] = False,
    chunk_ms: shared.ChunkMs = None,
    rate: Annotated[int | None, typer.Option(help="The rate of that PCM; by default the model's.")] = None,
    head: shared.Head = None,
    language: shared.Language = None,
    task: shared.Task = None,
    prompt: shared.Prompt = None,
    previous_text: shared.PreviousText = False,
    timestamps: Annotated[
        Timestamps | None, typer.Option(help="What to time. By default, words for json, srt and vtt.")
    ] = None,
    channel: shared.Channel = None,
    track: shared.Track = None,
    vad: shared.Vad = None,
    piece_seconds: shared.PieceSeconds = None,
    attention_context: shared.AttentionContext = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Write down what is said in recordings, or in a live stream."""
    paths = [] if audio in (None, ["-"]) else list(audio or ())
    streams = stream or chunk_ms is not None
    if streams and vad not in (None, "off"):
        raise typer.BadParameter("--stream gives the model every chunk as it comes.", param_hint="--vad")
    if not paths and not streams:
        raise typer.BadParameter("give audio files, or --stream to read standard input.", param_hint="AUDIO")
    if not paths and (out_dir or sys.stdin.isatty()):
        raise ConfigError(
            "A stream is read from a pipe and printed. Pipe raw audio in, and leave out --out-dir."
        )
    if paths and rate is not None:
        raise typer.BadParameter("it is for standard input; a file states its own.", param_hint="--rate")
    if (nbest or 1) > 1 and form != Format.JSON:
        raise typer.BadParameter("it needs --format json.", param_hint="--nbest")
    layout = shared.subtitle_layout(form, max_line_width=max_line_width, max_lines=max_lines)
    source = {"channel": channel, "track": track}
    for name, value in source.items():
        if not paths and value is not None:
            raise typer.BadParameter("it is for files; standard input has one.", param_hint=f"--{name}")
    suffix = "txt" if form == Format.TEXT else form
    folder = TranscriptFolder(out_dir, paths, suffix, overwrite) if out_dir else None
    if folder:
        folder.check(source | layout)
    timestamps = timestamps or (Timestamps.NONE if form == Format.TEXT else Timestamps.WORD)
    weights = {"lm_weight": lm_weight, "word_bonus": word_bonus, "hotword_weight": hotword_weight}
    search = shared.search_options(
        beam=beam,
        nbest=nbest,
        lm=lm,
        hotwords=hotwords,
        ctc_weight=ctc_weight,
        stream=stream,
        chunk_ms=chunk_ms,
        prompt=prompt,
        previous_text=previous_text,
        timestamps=timestamps.value,
        **weights,
    )
    if paths and not any(map(os.path.exists, paths)):
        shared.check_audio(paths[0])
    recognizer = shared.load_recognizer(
        model,
        trust_code=trust_code,
        head=head,
        language=language,
        task=task,
        vad="off" if streams else vad,
        upcoming={"paths": paths, **source},
        piece_seconds=piece_seconds,
        attention_context=attention_context,
        device=device,
        precision=precision,
    )
    if timestamps == Timestamps.WORD and not recognizer.has_word_times:
        log.info(
            "This model has only an attention decoder, so it gives the times of segments and not of words."
        )
    recognizer.check(**search)
    if folder:
        folder.check(recognizer.provenance(**search) | {"attention context": attention_context})
    if paths:
        _transcribe_files(recognizer, paths, form, layout, folder, search | source)
    else:
        _listen(recognizer.stream(rate, chunk_ms=chunk_ms), form, layout)


def _transcribe_files(
    recognizer: "Recognizer",
    paths: list[str],
    form: Format,
    layout: dict[str, int],
    folder: TranscriptFolder | None,
    search: dict[str, Any],
) -> None:
    from asrkit.inference import known_seconds

    held: list[str] = []  # On a terminal, text printed now would collide with the bar.
    emit: Callable[[str], object] = held.append if console.is_terminal and sys.stdout.isatty() else _print_now
    failures = 0
    try:
        with progress("Transcribing", sum(known_seconds(path, search["track"]) for path in paths)) as advance:
            for path, result in zip(
                paths, recognizer.transcribe_files(paths, advance=advance, **search), strict=True
            ):
                if not isinstance(result, AudioError):
                    text = formatted(result, path, form, **layout)
                    folder.write(path, text) if folder else emit(text)
                    continue
                if len(paths) == 1:
                    raise result
                failures += 1
                console.print(f"error: {printable(str(result))}", style="red")
                if not folder and form in (Format.TEXT, Format.JSON):  # Line n stays the nth file's.
                    emit(
                        "\n"
                        if form == Format.TEXT
                        else shared.json_line({"file": path, "error": str(result)})
                    )
    finally:
        _print_now("".join(held))
    if failures:
        raise AudioError(f"{failures:,} of {len(paths):,} files could not be read. The others are done.")


def _print_now(text: str) -> None:
    print(text, end="", flush=True)


def _listen(stream: "Stream", form: Format, layout: dict[str, int]) -> None:
    """As text, the transcript's one line is printed as it grows. Ctrl-C, too, ends it properly."""
    import numpy as np

    shown, data = "", b""
    try:
        while block := sys.stdin.buffer.read1(_READ_BYTES):  # type: ignore[union-attr]
            data += block
            whole = len(data) // 2 * 2
            text, data = stream.feed(np.frombuffer(data[:whole], "<i2")), data[whole:]
            if form == Format.TEXT:
                _print_now(escape_controls(text[len(shown) :]))
                shown = text
    finally:
        _print_now(formatted(stream.finish(), "-", form, **layout)[len(escape_controls(shown)) :])
    if data:
        log.warning("Standard input ended in the middle of a sample. It should be 16-bit little-endian PCM.")
