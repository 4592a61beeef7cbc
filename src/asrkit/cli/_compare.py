"""`asrkit compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer


def compare(
    a: Annotated[Path, typer.Argument(help="A file written by `asrkit evaluate --hypotheses`.")],
    b: Annotated[Path, typer.Argument(help="Another, for the same corpus.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    normalizer: Annotated[str, typer.Option(help="default, none or whisper_english.")] = "default",
) -> None:
    """Say whether two hypothesis files differ significantly in WER."""
    from asrkit import scoring

    result = scoring.compare(scoring.read_hypotheses(a), scoring.read_hypotheses(b), normalizer=normalizer)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    low, high = (100 * bound for bound in result.interval)
    print(f"A  WER {result.a.wer:6.2%}  {a}")
    print(f"B  WER {result.b.wer:6.2%}  {b}")
    print(
        f"B - A: {100 * result.difference:+.2f} points (95% interval {low:+.2f} to {high:+.2f}) "
        f"on {result.a.utterances:,} utterances, p = {result.p_value:.2g}"
    )
    if result.significant:
        print(f"{'B' if result.difference < 0 else 'A'} is significantly better.")
    else:
        print("The difference is not significant.")
