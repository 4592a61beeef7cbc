"""`asrkit evaluate`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrkit._console import console, escape_controls
from asrkit._ledger import RecordedOutput
from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.cli import _recognition as shared
from asrkit.cli._app import printable
from asrkit.cli._options import ColumnOption, CorpusArgument, EncodingOption, OverwriteOption, parse_columns
from asrkit.errors import ConfigError, CorpusError

if TYPE_CHECKING:
    from asrkit.corpora import Corpus
    from asrkit.inference import Evaluation, LmTuning

_LISTED_PROBLEMS = 10

Vad = Annotated[
    str | None,
    typer.Option(
        metavar="on|off|FOLDER",
        help="The voice detector. By default it hears only long recordings; if given, utterances too.",
    ),
]


def evaluate(
    model: shared.ModelArgument,
    corpus: CorpusArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    hypotheses: Annotated[
        Path | None, typer.Option(help="Write each utterance's text, as JSON Lines.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an error report, as one HTML page.")] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Also score by speaker, language, length, or a column of the table."
        ),
    ] = None,
    keywords: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Give recall and precision for the term on each line.")
    ] = None,
    overwrite: OverwriteOption = False,
    max_skipped_share: Annotated[
        float, typer.Option(min=0, max=1, help="Write no file if more of the corpus than this is unreadable.")
    ] = MAX_SKIPPED_SHARE,
    normalizer: Annotated[str, typer.Option(help="default, none or whisper_english.")] = "default",
    beam: shared.Beam = None,
    lm: shared.Lm = None,
    lm_weight: shared.LmWeight = None,
    word_bonus: shared.WordBonus = None,
    tune_lm: Annotated[
        bool, typer.Option("--tune-lm", help="Find those two on this corpus, which should be a dev set.")
    ] = False,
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
    vad: Vad = None,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
    attention_context: shared.AttentionContext = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Measure a model's word or character error rate on a corpus."""
    from asrkit import inference, scoring
    from asrkit.corpora import read_corpus
    from asrkit.text import scoring_normalizer

    source = read_corpus(corpus, columns=parse_columns(column), encoding=encoding, extras=by is not None)
    outputs = _outputs(source, hypotheses, report, overwrite)
    scoring_normalizer(normalizer)  # A wrong name should not wait for TensorFlow.
    values = None if by is None else inference.column_values(source, by)
    terms = None if keywords is None else _terms(keywords, normalizer, encoding)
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
    if stream or chunk_ms is not None:
        if vad not in (None, "off"):
            raise typer.BadParameter("--stream gives the model every chunk as it comes.", param_hint="--vad")
        vad = "off"
    if tune_lm:
        _check_tuning(search)
    if outputs:
        _check_corpus(source, list(outputs.values()), max_skipped_share)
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
        vad=vad_for(source, vad),
    )
    detect = True if vad and recognizer.detector else None
    for option, output in outputs.items():
        output.inputs |= recognizer.provenance(**search) | {"attention context": attention_context}
        if detect:
            output.inputs["vad on utterances"] = True
        if tune_lm:
            output.inputs["tuning"] = normalizer
        if option == "--report":
            output.inputs["normalizer"] = normalizer
            output.inputs |= {"--by": [by, values]} if by else {}
            output.inputs |= {"--keywords": terms} if terms else {}
        output.check()
    options: dict[str, Any] = search | {"normalizer": normalizer, "detect": detect}
    tuning = inference.tune_lm(recognizer, source, **options) if tune_lm else None
    result = tuning.evaluation if tuning else inference.evaluate(recognizer, source, **options)
    try:
        for option, output in outputs.items():
            output.left_out = [problem.id for problem in result.problems]
            with output.writing() as aside:
                if option == "--report":
                    result.write_report(aside, title=f"{model} on {corpus}", by=by, keywords=terms)
                else:
                    scoring.write_hypotheses(aside, result.hypotheses)
    finally:  # Neither a refusal nor a full standard output should cost the other results.
        figures = _figures(result) | (_tuned_figures(tuning, search) if tuning else {})
        tables = ""
        if by is not None:
            groups = result.by(by)
            figures["by"] = {value: group.as_dict() for value, group in groups.items()}
            tables += _table(scoring.group_rows(by, groups))
        if terms:
            found = result.keywords(terms)
            figures["keywords"] = {term: each.as_dict() for term, each in found.items()}
            tables += _table(scoring.keyword_rows(found))
        print(shared.json_line(figures) if as_json else _as_text(figures) + tables, end="")
    problems = [problem for problem in result.problems if not problem.intended]
    for problem in problems[:_LISTED_PROBLEMS]:
        console.print(printable(f"error: {problem.id}: {problem.reason}"), style="red")
    if problems:
        raise CorpusError(
            f"{corpus}: {len(problems):,} of its entries could not be read, and the figures "
            "leave them out. `asrkit inspect` lists them."
        )


def vad_for(corpus: "Corpus", vad: str | None) -> str | None:
    """Cut utterances need no voice detector, and so no download, unless the user asks for one."""
    from asrkit.inference import has_long_recordings

    return vad if vad is not None or has_long_recordings(corpus) else "off"


def _terms(file: Path, normalizer: str, encoding: str | None) -> list[str]:
    from asrkit._textfiles import encoding_beside, read_lines
    from asrkit.scoring import check_keywords

    lines = read_lines(file, encoding=encoding_beside(file, encoding))
    terms = [line.strip() for _, line in lines if line.strip()]
    try:
        check_keywords(terms, normalizer)
    except ConfigError as error:
        raise ConfigError(f"--keywords {file}: {error}") from error
    return terms


def _check_tuning(search: dict[str, Any]) -> None:
    if not search.get("lm"):
        raise typer.BadParameter("it needs --lm.", param_hint="--tune-lm")
    for name in "lm_weight", "word_bonus":
        if name in search:
            flag = f"--{name.replace('_', '-')}"
            raise typer.BadParameter(f"it finds {flag} itself. Leave one out.", param_hint="--tune-lm")


def _outputs(
    corpus: "Corpus", hypotheses: Path | None, report: Path | None, overwrite: bool
) -> dict[str, RecordedOutput]:
    from asrkit.scoring import is_hypothesis_file, is_report

    if hypotheses and report and hypotheses.resolve() == report.resolve():
        raise ConfigError(f"--hypotheses and --report both name {report}. Give each its own file.")
    outputs = {}
    for option, path, recognise in (
        ("--hypotheses", hypotheses, is_hypothesis_file),
        ("--report", report, is_report),
    ):
        if path and path.exists() and corpus.path.exists() and path.samefile(corpus.path):
            raise ConfigError(f"{option} {path} is the corpus. Name another file.")
        if path:
            outputs[option] = RecordedOutput(path, overwrite=overwrite, recognise=recognise)
            outputs[option].check()
    return outputs


def _check_corpus(corpus: "Corpus", outputs: list[RecordedOutput], max_share: float) -> None:
    """Read it once, which is quick beside transcribing it, and refuse what could not be written then."""
    from asrkit.corpora import check_problems
    from asrkit.inference import readable_parts

    parts, problems = readable_parts(corpus)
    check_problems(corpus.source, problems, len(parts), max_share)
    for output in outputs:
        output.parts, output.left_out = parts, [problem.id for problem in problems]
        output.check()


def _figures(result: "Evaluation") -> dict[str, Any]:
    from asrkit import scoring
    from asrkit.text import error_unit

    hypotheses, normalizer = result.hypotheses, result.normalizer
    metric = error_unit(each.reference for each in hypotheses)
    intervals = {
        f"{each}_interval": scoring.error_interval(hypotheses, metric=each, normalizer=normalizer)
        for each in sorted({"wer", metric})
    }
    return {
        **result.score.as_dict(),
        "metric": metric,
        **intervals,
        "seconds": round(sum(each.seconds or 0.0 for each in hypotheses), 3),
        "normalizer": normalizer,
        "problems": [{"id": problem.id, "reason": problem.reason} for problem in result.problems],
    }


def _tuned_figures(tuning: "LmTuning", search: dict[str, Any]) -> dict[str, Any]:
    weight, bonus = tuning.lm_weight, tuning.word_bonus
    flags = ["--lm", str(search["lm"]), "--lm-weight", f"{weight:g}", "--word-bonus", f"{bonus:g}"]
    if "beam" in search:
        flags += ["--beam", str(search["beam"])]
    without_lm = tuning.without_lm.as_dict()
    return {"lm_weight": weight, "word_bonus": bonus, "flags": shlex.join(flags), "without_lm": without_lm}


def _as_text(figures: dict[str, Any]) -> str:
    metric = figures["metric"]
    other = "cer" if metric == "wer" else "wer"
    low, high = figures[f"{metric}_interval"]
    lines = [
        f"{metric.upper()} {figures[metric]:.2%} (95% interval {low:.2%} to {high:.2%}), "
        f"{other.upper()} {figures[other]:.2%}",
        "{substitutions:,} substitutions, {deletions:,} deletions and {insertions:,} insertions "
        "in {words:,} words, {utterances:,} utterances".format_map(figures),
    ]
    if "flags" in figures:
        without = figures["without_lm"][metric]
        verdict = "" if figures[metric] < without else ", so it gains nothing here"
        lines.append(f"Without the language model: {metric.upper()} {without:.2%}{verdict}")
        lines.append(f"Best flags: {printable(figures['flags'])}")
    return "".join(f"{line}\n" for line in lines)


def _table(rows: list[list[str]]) -> str:
    """After an empty line. The names come last, since no padding suits every script."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([*map(str.rjust, row[1:], widths[1:]), escape_controls(row[0])]) for row in rows)
    return "\n" + "".join(f"{line}\n" for line in lines)
