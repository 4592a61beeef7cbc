"""`asrkit inspect`: the picture of a corpus before training."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from asrkit._console import escape_controls, log, progress
from asrkit.cli import _recognition as shared
from asrkit.cli._app import printable
from asrkit.cli._options import (
    ColumnOption,
    CorpusArgument,
    EncodingOption,
    OverwriteOption,
    ReviewOption,
    parse_columns,
)
from asrkit.errors import CorpusError

_SHOWN, _MOST_SUSPECTS = 10, 100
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
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="Rank the transcripts by how far they are from what it hears."
        ),
    ] = None,
    review: ReviewOption = None,
    overwrite: OverwriteOption = False,
    head: shared.Head = None,
    language: shared.Language = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    trust_code: shared.TrustCode = False,
) -> None:
    """Show a corpus's hours, speakers, characters and faults, and with a model its doubtful transcripts."""
    from asrkit.corpora import WARNINGS, Measurement, Problem, measure_corpus, read_corpus, summarise

    if as_json and as_list:
        raise typer.BadParameter("give --json or --list, not both.")
    for option, value in ("--review", review), ("--head", head), ("--language", language):
        if value and model is None:
            raise typer.BadParameter("it needs --model.", param_hint=option)
    opened = read_corpus(corpus, columns=parse_columns(column), encoding=encoding, extras=review is not None)
    page = None
    if review:
        from asrkit.labelling import ReviewPage

        page = ReviewPage(review, overwrite=overwrite)
        page.check_corpus(opened)
    recognizer = None
    if model is not None:
        recognizer = shared.load_recognizer(
            model, trust_code=trust_code, head=head, language=language, device=device, precision=precision
        )

    def listed() -> Iterator[Measurement | Problem]:
        reason = None
        for result in measure_corpus(opened):
            if isinstance(result, Problem):
                if result.reason != reason:  # A missing file is a problem for each of its utterances.
                    log.warning("left out %s: %s", printable(result.id), printable(result.reason))
                reason = result.reason
            elif recognizer is None:
                _print_row(result.utterance.id, f"{result.seconds:.3f}", result.utterance.text)
            yield result

    def counted() -> Iterator[Measurement | Problem]:
        with progress("Decoding", sum(1 for _ in opened.entries())) as advance:
            for result in measure_corpus(opened):
                advance(1)
                yield result

    report = summarise(opened, listed() if as_list else counted())
    if recognizer and report["utterances"]:
        from asrkit.labelling import rank_transcripts

        suspects = rank_transcripts(recognizer, opened)
        report["suspects"] = list(map(dataclasses.asdict, suspects))
        if page:
            page.write_for_corpus(opened, suspects)
            log.info("Open %s in a browser to correct them.", review)
    if as_json:
        text = json.dumps(report, indent=2, ensure_ascii=False)
        print(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
    elif as_list:
        for each in report.get("suspects", ()):
            _print_row(
                each["id"], f"{each['seconds']:.3f}", each["text"], each["heard"], f"{each['agreement']:.3f}"
            )
    else:
        print("\n".join(map(printable, _describe(report, WARNINGS))))
    if not report["utterances"]:
        first, *_ = report["problems"] + report["skipped"]
        raise CorpusError(f"{corpus}: no utterance is usable. {printable(first['reason'])}")


def _print_row(*fields: str) -> None:
    print("\t".join(map(escape_controls, fields)))


def _describe(report: Mapping[str, Any], warnings: Mapping[str, str]) -> Iterator[str]:
    yield f"Corpus       {report['source']} ({report['format']})"
    skipped = f", {len(report['skipped']):,} skipped as the corpus says" if report["skipped"] else ""
    yield f"Utterances   {report['utterances']:,} usable, {len(report['problems']):,} not{skipped}"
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
    for name in "problems", "skipped":
        if report[name]:
            yield name.capitalize()
            by_reason = {entry["reason"]: entry for entry in report[name]}
            yield from _first(["{id}: {reason}".format_map(entry) for entry in by_reason.values()])
    if "suspects" in report:
        yield from _suspects(report["suspects"])


def _suspects(ranked: list[dict[str, Any]]) -> Iterator[str]:
    """The worst tenth. The median tells whether the model is good enough to judge."""
    differing = [each for each in ranked if each["agreement"] < 1]
    median = ranked[len(ranked) // 2]["agreement"]
    yield f"Agreement    median {median:.0%} of the letters; the model hears {len(differing):,} differently"
    shown = differing[: min(max(_SHOWN, len(ranked) // 10), _MOST_SUSPECTS)]
    for each in shown:
        yield "  {agreement:4.0%} {id}".format_map(each)
        yield f"       written: {each['text']}"
        yield f"       heard:   {each['heard']}"
    if len(differing) > len(shown):
        yield f"  and {len(differing) - len(shown):,} more; --list and --json rank them all"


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
