"""`asrkit evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import console
from asrkit.cli import _recognition as shared
from asrkit.cli._app import printable
from asrkit.cli._options import ColumnOption, CorpusArgument, EncodingOption, parse_columns
from asrkit.cli._outputs import check_output
from asrkit.errors import ConfigError, CorpusError

_LISTED_PROBLEMS = 10


def evaluate(
    model: shared.ModelArgument,
    corpus: CorpusArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    hypotheses: Annotated[
        Path | None, typer.Option(help="Write each utterance's text, as JSON Lines.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an error report, as one HTML page.")] = None,
    normalizer: Annotated[str, typer.Option(help="default, none or whisper_english.")] = "default",
    beam: shared.Beam = None,
    lm: shared.Lm = None,
    lm_weight: shared.LmWeight = None,
    word_bonus: shared.WordBonus = None,
    hotwords: shared.Hotwords = None,
    hotword_weight: shared.HotwordWeight = None,
    ctc_weight: shared.CtcWeight = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Decode chunk by chunk, as a live stream.")
    ] = False,
    chunk_ms: shared.ChunkMs = None,
    head: shared.Head = None,
    language: shared.Language = None,
    task: shared.Task = None,
    prompt: shared.Prompt = None,
    previous_text: shared.PreviousText = False,
    piece_seconds: shared.PieceSeconds = None,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
    attention_context: shared.AttentionContext = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "float32",
) -> None:
    """Measure a model's word error rate on a corpus."""
    from asrkit import scoring
    from asrkit.corpora import read_corpus
    from asrkit.text import scoring_normalizer

    source = read_corpus(corpus, columns=parse_columns(column), encoding=encoding)
    outputs = (
        ("--hypotheses", hypotheses, scoring.is_hypothesis_file),
        ("--report", report, scoring.is_report),
    )
    for option, path, is_ours in outputs:
        if path and path.exists() and source.path.exists() and path.samefile(source.path):
            raise ConfigError(f"{option} {path} is the corpus. Name another file.")
        if path:
            check_output(path, option, is_ours)
    if hypotheses and report and hypotheses.resolve() == report.resolve():
        raise ConfigError(f"--hypotheses and --report both name {report}. Give each its own file.")
    scoring_normalizer(normalizer)  # A wrong name should not wait for TensorFlow.
    weights = {"lm_weight": lm_weight, "word_bonus": word_bonus, "hotword_weight": hotword_weight}
    search = shared.search_options(
        beam=beam,
        lm=lm,
        hotwords=hotwords,
        ctc_weight=ctc_weight,
        stream=stream,
        chunk_ms=chunk_ms,
        prompt=prompt,
        previous_text=previous_text,
        **weights,
    )
    recognizer = shared.load_recognizer(
        model,
        trust_code=trust_code,
        head=head,
        language=language,
        task=task,
        piece_seconds=piece_seconds,
        attention_context=attention_context,
        device=device,
        precision=precision,
    )
    from asrkit import inference

    result = inference.evaluate(recognizer, source, normalizer=normalizer, **search)
    score, (low, high) = result.score, scoring.wer_interval(result.hypotheses, normalizer=normalizer)
    if as_json:
        seconds = sum(each.seconds or 0.0 for each in result.hypotheses)
        problems = [{"id": problem.id, "reason": problem.reason} for problem in result.problems]
        extras = {"wer_interval": [low, high], "seconds": round(seconds, 3), "normalizer": normalizer}
        print(shared.json_line({**score.as_dict(), **extras, "problems": problems}), end="")
    else:
        print(f"WER {score.wer:.2%} (95% interval {low:.2%} to {high:.2%}), CER {score.cer:.2%}")
        print(
            f"{score.substitutions:,} substitutions, {score.deletions:,} deletions and {score.insertions:,} "
            f"insertions in {score.words:,} words, {score.utterances:,} utterances"
        )
    if hypotheses:
        scoring.write_hypotheses(hypotheses, result.hypotheses)
    if report:
        result.write_report(report, title=f"{model} on {corpus}")
    for problem in result.problems[:_LISTED_PROBLEMS]:
        console.print(printable(f"error: {problem.id}: {problem.reason}"), style="red")
    if result.problems:
        raise CorpusError(
            f"{corpus}: {len(result.problems):,} of its entries could not be read, and the figures "
            "leave them out. `asrkit inspect` lists them."
        )
