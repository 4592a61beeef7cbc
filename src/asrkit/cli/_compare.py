"""`asrkit compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.cli._app import printable
from asrkit.cli._evaluate import Vad, vad_for
from asrkit.cli._options import ColumnOption, EncodingOption, MaxSkippedShare, parse_columns
from asrkit.cli._recognition import Device, Language, Precision, TrustCode, load_recognizer
from asrkit.errors import ConfigError


def compare(
    a: Annotated[
        Path, typer.Argument(help="A file written by `asrkit evaluate --hypotheses`; or a run or model.")
    ],
    b: Annotated[Path, typer.Argument(help="Another, for the same corpus.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    normalizer: Annotated[str, typer.Option(help="default, none or whisper_english.")] = "default",
    corpus: Annotated[str | None, typer.Argument(help="What a run or a model is to transcribe.")] = None,
    column: ColumnOption = None,
    trust_code: TrustCode = False,
    encoding: EncodingOption = None,
    language: Language = None,
    vad: Vad = None,
    device: Device = "auto",
    precision: Precision = "auto",
    max_skipped_share: MaxSkippedShare = MAX_SKIPPED_SHARE,
) -> None:
    """Say whether two runs, models or hypothesis files differ significantly in their error rates."""
    from asrkit import scoring
    from asrkit.corpora import check_problems, read_corpus
    from asrkit.text import scoring_normalizer

    scoring_normalizer(normalizer)  # A wrong name should not wait for the decoding.
    source = None if corpus is None else read_corpus(corpus, columns=parse_columns(column), encoding=encoding)

    def hypotheses(path: Path) -> list[scoring.Hypothesis]:
        if source is None and path.is_dir():
            raise ConfigError(f"{path} is a folder. To compare runs or models, name a corpus after the two.")
        if source is None or (path.is_file() and path.suffix not in (".tflite", ".onnx")):
            return scoring.read_hypotheses(path)
        recognizer = load_recognizer(
            str(path),
            trust_code=trust_code,
            language=language,
            device=device,
            precision=precision,
            vad=vad_for(source, vad),
        )
        from asrkit.inference import evaluate

        evaluation = evaluate(recognizer, source, normalizer=normalizer, detect=True if vad else None)
        check_problems(corpus, evaluation.problems, len(evaluation.hypotheses), max_skipped_share)
        return evaluation.hypotheses

    result = scoring.compare(hypotheses(a), hypotheses(b), normalizer=normalizer)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    low, high = (100 * bound for bound in result.interval)
    for name, score, path in ("A", result.a, a), ("B", result.b, b):
        print(f"{name}  {result.metric.upper()} {getattr(score, result.metric):6.2%}  {printable(str(path))}")
    print(
        f"B - A: {100 * result.difference:+.2f} points (95% interval {low:+.2f} to {high:+.2f}) "
        f"on {result.a.utterances:,} utterances, p = {result.p_value:.2g}"
    )
    if result.significant:
        print(f"{'B' if result.difference < 0 else 'A'} is significantly better.")
    else:
        print("The difference is not significant.")
