"""`asrkit inspect`: the picture of a corpus before training."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from asrkit._console import log, progress
from asrkit.cli._app import printable
from asrkit.cli._options import ColumnOption, CorpusArgument, EncodingOption, parse_columns
from asrkit.errors import CorpusError

_SHOWN = 10
_BAR_WIDTH = 40
# What drives a terminal or reorders a line. Joiners, which spell words, are not among them.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inspect(
    corpus: CorpusArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole report as JSON.")] = False,
    as_list: Annotated[
        bool, typer.Option("--list", help="Print each usable utterance's id, seconds and transcript.")
    ] = False,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Show a corpus's hours, speakers, characters and faults."""
    from asrkit.corpora import WARNINGS, Measurement, Problem, measure_corpus, read_corpus, summarise

    if as_json and as_list:
        raise typer.BadParameter("give --json or --list, not both.")
    opened = read_corpus(corpus, columns=parse_columns(column), encoding=encoding)

    def listed() -> Iterator[Measurement | Problem]:
        for result in measure_corpus(opened):
            if isinstance(result, Problem):
                log.warning("left out %s: %s", printable(result.id), printable(result.reason))
            else:
                fields = result.utterance.id, f"{result.seconds:.3f}", result.utterance.text
                print("\t".join(_CONTROLS.sub(lambda match: printable(match[0]), field) for field in fields))
            yield result

    def counted() -> Iterator[Measurement | Problem]:
        with progress("Decoding", sum(1 for _ in opened.entries())) as advance:
            for result in measure_corpus(opened):
                advance(1)
                yield result

    report = summarise(opened, listed() if as_list else counted())
    if as_json:
        text = json.dumps(report, indent=2, ensure_ascii=False)
        print(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
    elif not as_list:
        print("\n".join(map(printable, _describe(report, WARNINGS))))
    if not report["utterances"]:
        raise CorpusError(f"{corpus}: no utterance is usable. {printable(report['problems'][0]['reason'])}")


def _describe(report: Mapping[str, Any], warnings: Mapping[str, str]) -> Iterator[str]:
    yield f"Corpus       {report['source']} ({report['format']})"
    yield f"Utterances   {report['utterances']:,} usable, {len(report['problems']):,} not"
    if report["utterances"]:
        yield f"Audio        {report['hours']:,.2f} hours ({report['seconds']:,.1f} s)"
        yield f"Speakers     {report['speakers'] or 'not given'}"
        if languages := report["languages"]:
            yield "Languages    " + ", ".join(f"{name} ({count:,})" for name, count in languages.items())
        yield "Rates        " + ", ".join(
            f"{rate} Hz ({count:,})" for rate, count in report["sample_rates"].items()
        )
        yield "Channels     " + ", ".join(
            f"{number} ({count:,})" for number, count in report["channels"].items()
        )
        yield "Durations    {shortest:.2f} s to {longest:.2f} s, median {median:.2f} s".format_map(report)
        yield from _histogram(report["histogram"])
        characters = "".join(report["characters"])
        shown = characters[:200].strip() + ("…" if len(characters) > 200 else "")
        yield f"Characters   {len(characters):,}: {shown}"
        yield from _first(
            [
                "rare: {character} ({name}) ×{count}, as in {id}".format_map(rare)
                for rare in report["rare_characters"]
            ]
        )
    for name, ids in report["warnings"].items():
        if ids:
            examples = ", ".join(ids[:3]) + (", …" if len(ids) > 3 else "")
            yield f"Warning      {len(ids):,} {warnings[name]}: {examples}"
    if report["problems"]:
        yield "Problems"
        yield from _first(["{id}: {reason}".format_map(problem) for problem in report["problems"]])


def _histogram(bins: list[dict[str, Any]]) -> Iterator[str]:
    filled = [index for index, row in enumerate(bins) if row["utterances"]]
    tallest = max(row["utterances"] for row in bins)
    for row in bins[filled[0] : filled[-1] + 1]:
        label = f"{row['from']}–{row['to']} s" if row["to"] else f"{row['from']}+ s"
        bar = "█" * math.ceil(_BAR_WIDTH * row["utterances"] / tallest)
        yield f"  {label:>8} {row['utterances']:>9,} {bar}".rstrip()


def _first(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_SHOWN])
    if len(lines) > _SHOWN:
        yield f"  and {len(lines) - _SHOWN:,} more; --json lists them all"
