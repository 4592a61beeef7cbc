"""`asrkit transcribe`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrkit._console import console, log, progress
from asrkit.cli import _recognition as shared
from asrkit.cli._app import printable
from asrkit.cli._recognition import Format, formatted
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
    out_dir: Annotated[Path | None, typer.Option(help="Write a file for each recording here.")] = None,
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
    piece_seconds: shared.PieceSeconds = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "float32",
) -> None:
    """Write down what is said in recordings, or in a live stream."""
    paths = [] if audio in (None, ["-"]) else list(audio or ())
    if not paths and not (stream or chunk_ms is not None):
        raise typer.BadParameter("give audio files, or --stream to read standard input.", param_hint="AUDIO")
    if not paths and (out_dir or sys.stdin.isatty()):
        raise ConfigError(
            "A stream is read from a pipe and printed. Pipe raw audio in, and leave out --out-dir."
        )
    if paths and rate is not None:
        raise typer.BadParameter("it is for standard input; a file states its own.", param_hint="--rate")
    if (nbest or 1) > 1 and form != Format.JSON:
        raise typer.BadParameter("it needs --format json.", param_hint="--nbest")
    targets = _targets(paths, out_dir, form) if out_dir else {}
    weights = {"lm_weight": lm_weight, "word_bonus": word_bonus, "hotword_weight": hotword_weight}
    search = shared.search_options(
        beam=beam,
        nbest=nbest,
        lm=lm,
        hotwords=hotwords,
        ctc_weight=ctc_weight,
        stream=stream,
        chunk_ms=chunk_ms,
        **weights,
    )
    recognizer = shared.load_recognizer(
        model,
        trust_code=trust_code,
        head=head,
        language=language,
        task=task,
        piece_seconds=piece_seconds,
        device=device,
        precision=precision,
    )
    if form != Format.TEXT and not recognizer.has_word_times:
        log.info(
            "This model has only an attention decoder, so it gives the times of segments and not of words."
        )
    if paths:
        _transcribe_files(recognizer, paths, form, targets, search)
        return
    from asrkit.inference import Search

    _listen(recognizer.stream(rate, chunk_ms=Search(**search).chunk_ms), form)


def _targets(paths: list[str], folder: Path, form: Format) -> dict[str, Path]:
    sources: dict[Path, str] = {}
    for path in paths:
        target = folder / f"{Path(path).stem}.{'txt' if form == Format.TEXT else form}"
        if sources.setdefault(target, path) != path:
            raise ConfigError(
                f"{sources[target]} and {path} would both be written to {target}. Transcribe them apart."
            )
    return {path: target for target, path in sources.items()}


def _transcribe_files(
    recognizer: "Recognizer", paths: list[str], form: Format, targets: dict[str, Path], search: dict[str, Any]
) -> None:
    from asrkit.inference import known_seconds
    from asrkit.scoring import write_result

    held: list[str] = []  # On a terminal, text printed now would collide with the bar.
    emit: Callable[[str], object] = held.append if console.is_terminal and sys.stdout.isatty() else _print_now
    failures = 0
    try:
        with progress("Transcribing", sum(map(known_seconds, paths))) as advance:
            for path, result in zip(
                paths, recognizer.transcribe_files(paths, advance=advance, **search), strict=True
            ):
                if not isinstance(result, AudioError):
                    text = formatted(result, form, path)
                    write_result(targets[path], text) if targets else emit(text)
                    continue
                if len(paths) == 1:
                    raise result
                failures += 1
                console.print(f"error: {printable(str(result))}", style="red")
                if not targets and form in (Format.TEXT, Format.JSON):  # Line n stays the nth file's.
                    emit(
                        "\n"
                        if form == Format.TEXT
                        else json.dumps({"file": path, "error": str(result)}) + "\n"
                    )
    finally:
        _print_now("".join(held))
    if failures:
        raise AudioError(f"{failures:,} of {len(paths):,} files could not be read. The others are done.")


def _print_now(text: str) -> None:
    print(text, end="", flush=True)


def _listen(stream: "Stream", form: Format) -> None:
    """As text, the transcript's one line is printed as it grows. Ctrl-C, too, ends it properly."""
    import numpy as np

    shown, data = "", b""
    try:
        while block := sys.stdin.buffer.read1(_READ_BYTES):  # type: ignore[union-attr]
            data += block
            whole = len(data) // 2 * 2
            text, data = stream.feed(np.frombuffer(data[:whole], "<i2")), data[whole:]
            if form == Format.TEXT:
                _print_now(text[len(shown) :])
                shown = text
    finally:
        _print_now(formatted(stream.finish(), form, "-")[len(shown) :])
    if data:
        log.warning("Standard input ended in the middle of a sample. It should be 16-bit little-endian PCM.")
