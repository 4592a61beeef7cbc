"""The error report: one HTML page that needs no other file and runs no script."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib import resources

import numpy as np

from asrkit._console import log
from asrkit.audio import CLIP_RATE, as_data_url, conform_audio
from asrkit.errors import AudioError, DataError
from asrkit.scoring._bootstrap import interval
from asrkit.scoring._groups import LENGTHS, UNKNOWN, GroupScore, group_rows, grouped, length_of
from asrkit.scoring._hypotheses import write_result
from asrkit.scoring._keywords import KeywordScore, keyword_rows
from asrkit.scoring._score import Alignment, Hypothesis, Pair, align, metric_for, total

_WORST_UTTERANCES = 20
_VISIBLE_ROWS = 7
_CONFUSIONS = 30
_CLIP_SECONDS = 120
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _figure(label: str, value: str, note: str, style: str = "") -> str:
    return f'<div class="card figure {style}"><h2>{label}</h2><b>{value}</b><small>{note}</small></div>'


def _figures(alignments: Sequence[Alignment], unit: str) -> str:
    score, (low, high) = total(alignments), interval(alignments, "wer")
    wrong = sum(each.errors > 0 for each in alignments)
    figures = [
        _figure(
            f"{unit.title()} error rate", f"{score.wer:.2%}", f"95% interval {low:.2%} to {high:.2%}", "main"
        )
    ]
    if unit == "word":
        characters = sum(each.characters for each in alignments)
        figures.append(
            _figure(
                "Character error rate",
                f"{score.cer:.2%}",
                _counted(characters, "character"),
            )
        )
    figures.append(
        _figure("Utterances wrong", f"{wrong / len(alignments):.0%}", f"{wrong:,} of {len(alignments):,}")
    )
    kinds = {"substitution": score.substitutions, "deletion": score.deletions, "insertion": score.insertions}
    for kind, count in kinds.items():
        share = f"{count / max(score.words, 1):.2%} of {unit}s"
        figures.append(_figure(f"{kind.title()}s", f"{count:,}", share, kind))
    return f'<section class="figures">{"".join(figures)}</section>'


def _panel(heading: str, rows: list[str]) -> str:
    """A card of rows, with all but the first few folded away. Nothing, if there are no rows."""
    body, rest = "".join(rows[:_VISIBLE_ROWS]), rows[_VISIBLE_ROWS:]
    if rest:
        body += f"<details><summary>{len(rest):,} more</summary>{''.join(rest)}</details>"
    return f'<div class="card"><h2>{heading}</h2>{body}</div>' if rows else ""


def _rate(alignments: Sequence[Alignment]) -> float:
    return sum(each.errors for each in alignments) / max(sum(each.words for each in alignments), 1)


def _bars(groups: Mapping[str, Sequence[Alignment]], unit: str) -> list[str]:
    longest = max(map(_rate, groups.values()), default=0) or 1
    return [
        f'<div class="row"><bdi class="name" title="{escape(name)}">{escape(name)}</bdi>'
        f'<span class="bar"><i style="width:{_rate(group) / longest:.1%}"></i></span>'
        f"<b>{_rate(group):.1%}</b><small>{_counted(sum(each.words for each in group), unit)}</small></div>"
        for name, group in groups.items()
    ]


def _by_speaker(alignments: Sequence[Alignment]) -> dict[str, list[Alignment]]:
    groups = grouped(alignments, lambda hypothesis: hypothesis.speaker)
    return {} if groups.keys() == {UNKNOWN} else dict(sorted(groups.items(), key=lambda x: -_rate(x[1])))


def _by_duration(alignments: Sequence[Alignment]) -> dict[str, list[Alignment]]:
    groups = grouped(alignments, length_of)
    return {name: groups[name] for name in LENGTHS if name in groups}


def _table(heading: str, rows: Sequence[Sequence[str]]) -> str:
    """A card with a table, whose first row names the columns."""
    header, *body = ("".join(f"<td><bdi>{escape(cell)}</bdi></td>" for cell in row) for row in rows)
    table = f"<thead><tr>{header}</tr></thead>" + "".join(f"<tr>{row}</tr>" for row in body)
    return (
        f'<div class="card"><h2>{escape(heading)}</h2><div class="table"><table>{table}</table></div></div>'
    )


def _pair(pair: Pair) -> str:
    if pair.kind == "match":
        return escape(pair.said)
    said = f"<del>{escape(pair.said)}</del>" if pair.said else ""
    written = f"<ins>{escape(pair.written)}</ins>" if pair.written else ""
    return f'<span class="error {pair.kind}" title="{pair.kind}">{said}{written}</span>'


def _confusions(alignments: Sequence[Alignment]) -> list[str]:
    counts = Counter(pair for each in alignments for pair in each.pairs if pair.kind != "match")
    return [
        f'<div class="row confusion"><bdi>{_pair(pair)}</bdi><b>{count:,}</b></div>'
        for pair, count in counts.most_common(_CONFUSIONS)
    ]


def _player(name: str, audio: Callable[[str], np.ndarray], sample_rate: int) -> str:
    try:
        samples = conform_audio(audio(name), sample_rate, sample_rate=CLIP_RATE)
    except AudioError as error:
        log.warning("The report has no audio for %s: %s", name, error)
        return f"<small>No audio: {escape(str(error))}</small>"
    if not len(samples):
        return "<small>The recording is empty.</small>"
    clip = samples[: _CLIP_SECONDS * CLIP_RATE]
    note = f"<small>first {_CLIP_SECONDS} s</small>" if len(clip) < len(samples) else ""
    return f'{note}<audio controls src="{as_data_url(clip)}"></audio>'


def _utterance(alignment: Alignment, unit: str, player: str) -> str:
    hypothesis = alignment.hypothesis
    facts = [f"{_counted(alignment.errors, 'error')} in {_counted(alignment.words, unit)}"]
    if hypothesis.speaker:
        facts.append(f"speaker {escape(hypothesis.speaker)}")
    if hypothesis.seconds is not None:
        facts.append(f"{hypothesis.seconds:.1f} s")
    text = (" " if unit == "word" else "").join(map(_pair, alignment.pairs))
    return (
        f'<article class="card"><header><h3>{escape(hypothesis.id)}</h3><small>{" · ".join(facts)}</small>'
        f'{player}</header><p dir="auto">{text}</p></article>'
    )


def write_report(
    path: str | os.PathLike[str],
    hypotheses: Iterable[Hypothesis],
    *,
    title: str = "Error report",
    normalizer: str = "default",
    audio: Callable[[str], np.ndarray] | None = None,
    sample_rate: int = 16_000,
    by: tuple[str, Mapping[str, GroupScore]] | None = None,
    keywords: Mapping[str, KeywordScore] | None = None,
) -> None:
    """Write the page. It counts characters where `asrkit.text.error_unit` chooses CER.

    Args:
        audio: gives the samples, at `sample_rate`, for an utterance's id. Only the worst few are asked for.
        by: a name, and what `score_by` gave.
        keywords: what `score_keywords` gave.
    """
    hypotheses = list(hypotheses)
    if not hypotheses:
        raise DataError(f"{path}: there are no utterances to report on.")
    unspaced = metric_for(hypotheses) == "cer"
    unit = "character" if unspaced else "word"
    alignments = align(hypotheses, normalizer, characters=unspaced)

    facts = [_counted(len(alignments), "utterance"), _counted(sum(each.words for each in alignments), unit)]
    if all(each.seconds is not None for each in hypotheses):
        facts.append(f"{sum(each.seconds or 0 for each in hypotheses) / 60:,.1f} minutes")
    facts.append(f"normaliser: {normalizer}")
    panels = [
        _panel("By speaker, worst first", _bars(_by_speaker(alignments), unit)),
        _panel("By duration", _bars(_by_duration(alignments), unit)),
        _panel("Commonest confusions", _confusions(alignments)),
    ]
    asked = _table(f"By {by[0]}", group_rows(*by)) if by else ""
    asked += _table("Keywords", keyword_rows(keywords)) if keywords else ""
    asked = f'<section class="panels">{asked}</section>' if asked else ""
    wrong = sorted((each for each in alignments if each.errors), key=lambda each: (-each.errors, each.words))
    worst = [
        _utterance(each, unit, _player(each.hypothesis.id, audio, sample_rate) if audio else "")
        for each in wrong[:_WORST_UTTERANCES]
    ]
    legend = " ".join(map(_pair, [Pair("said", "written"), Pair("missed", ""), Pair("", "added")]))
    heading = (
        f"<h2>Utterances with the most errors</h2><span>{legend}</span>" if worst else "<h2>No errors</h2>"
    )
    style = (resources.files("asrkit.scoring") / "report.css").read_text(encoding="utf-8")
    write_result(
        path,
        f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<small>{" · ".join(facts)}</small>
{_figures(alignments, unit)}{asked}
<section class="panels">{"".join(panels)}</section>
<section class="worst"><header>{heading}</header>{"".join(worst)}</section>
</body>
</html>
""",
    )


def is_report(path: os.PathLike[str]) -> bool:
    """Whether it opens as the pages of `write_report` do."""
    with open(path, "rb") as file:
        opening = file.read(1024)
    return opening.startswith(b"<!doctype html>") and _POLICY.encode() in opening
