"""`asrkit label`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrkit._console import log
from asrkit.cli import _recognition as shared
from asrkit.cli._options import ReviewOption
from asrkit.errors import AudioError

if TYPE_CHECKING:
    from asrkit.labelling import Labelling


def label(
    model: shared.ModelArgument,
    sources: Annotated[
        list[str],
        typer.Argument(metavar="AUDIO_OR_FOLDER...", help="Recordings of any length, or folders of them."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for manifest.jsonl. A corpus there is added to.")
    ],
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Label anew the recordings that the corpus has from other inputs."),
    ] = False,
    review: ReviewOption = None,
    max_seconds: Annotated[float, typer.Option(min=1, help="The longest piece.")] = 15.0,
    min_confidence: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="Leave out pieces that the model is less sure of; by default 2/3 of the median.",
        ),
    ] = None,
    min_agreement: Annotated[
        float,
        typer.Option(min=0, max=1, help="Leave out pieces where the model hears less of the transcript."),
    ] = 0.5,
    transcripts: Annotated[
        bool, typer.Option(help="Take the words from a .txt, .srt or .vtt file beside a recording.")
    ] = True,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of those files, as in cp1250 or gbk.")
    ] = None,
    channel: shared.Channel = None,
    track: shared.Track = None,
    vad: shared.Vad = None,
    beam: shared.Beam = None,
    lm: shared.Lm = None,
    lm_weight: shared.LmWeight = None,
    word_bonus: shared.WordBonus = None,
    hotwords: shared.Hotwords = None,
    hotword_weight: shared.HotwordWeight = None,
    head: shared.Head = None,
    language: shared.Language = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    trust_code: shared.TrustCode = False,
) -> None:
    """Cut recordings into a corpus, with a model's words or a loose transcript's."""
    from asrkit import labelling

    weights = {"lm_weight": lm_weight, "word_bonus": word_bonus, "hotword_weight": hotword_weight}
    search = shared.search_options(beam=beam, lm=lm, hotwords=hotwords, **weights)
    labelling.check_labelling(sources, out, overwrite)  # Before a model is downloaded.
    page = labelling.ReviewPage(review, overwrite=overwrite) if review else None
    recognizer = shared.load_recognizer(
        model,
        trust_code=trust_code,
        head=head,
        language=language,
        vad=vad,
        device=device,
        precision=precision,
    )
    given = {name: value for name, value in {"head": head, "language": language, **search}.items() if value}
    result = labelling.label(
        recognizer,
        sources,
        out,
        max_seconds=max_seconds,
        min_confidence=min_confidence,
        min_agreement=min_agreement,
        channel=channel,
        track=track,
        overwrite=overwrite,
        transcripts=transcripts,
        encoding=encoding,
        teacher=" ".join([model, *(f"{name}={value}" for name, value in given.items())]),
        **search,
    )
    _report(result)
    if page:
        page.write_for_labels(result.manifest, result.skipped)
        log.info("Open %s in a browser to correct the labels.", review)
    print(result.manifest)
    if result.problems:
        raise AudioError(
            f"{len(result.problems):,} recording(s) could not be labelled, and the others are done. "
            f"Fix them and run this again. The first: {result.problems[0].reason}"
        )


def _report(result: "Labelling") -> None:
    left_out = [f"{_minutes(seconds)} ({reason})" for reason, seconds in result.skipped_seconds.items()]
    if result.unspoken_passages:
        left_out.append(f"{result.unspoken_passages:,} written passage(s) that were not heard")
    if left_out:
        log.info("Left out, and listed in %s: %s.", result.skipped, ", ".join(left_out))
    if "low confidence" in result.skipped_seconds:
        log.info("Low confidence is under %g; --min-confidence sets that.", result.min_confidence)
    if result.pieces:
        log.info("The corpus has %s piece(s), %s.", f"{result.pieces:,}", _minutes(result.seconds))
    else:
        log.warning("No piece was kept, so the manifest is empty.")


def _minutes(seconds: float) -> str:
    return f"{seconds / 60:,.1f} min" if seconds >= 60 else f"{seconds:.1f} s"
