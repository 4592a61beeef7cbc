"""Score published models on LibriSpeech dev-clean, and fine-tuned ones on speakers that their runs never saw.

A published model is also compared with $ASRKIT_CORPORA/reference/NAME.dev-clean.jsonl, if that exists.
"""

import argparse
import functools
import json
import os
from pathlib import Path

import asrkit
from asrkit import scoring
from asrkit.config import load_config
from asrkit.corpora import Utterance, read_corpus

NORMALIZERS = "default", "whisper_english"


@functools.cache
def _recognizer(model: str) -> "asrkit.inference.Recognizer":
    return asrkit.load(model)


_transcripts: dict[tuple[str, str], str] = {}


def transcribe(model: str, utterances: list[Utterance]) -> list[scoring.Hypothesis]:
    """Each utterance is decoded once per model, however many comparisons it is in."""
    if new := [each for each in utterances if (model, each.id) not in _transcripts]:
        results = _recognizer(model).transcribe_batch([each.load(16000) for each in new], 16000)
        _transcripts.update({(model, each.id): found.text for each, found in zip(new, results, strict=True)})
    return [scoring.Hypothesis(each.id, each.text, _transcripts[model, each.id]) for each in utterances]


def show_published(model: str, utterances: list[Utterance]) -> None:
    hypotheses = transcribe(model, utterances)
    rates = ", ".join(f"{scoring.score(hypotheses, normalizer=name).wer:.2%} {name}" for name in NORMALIZERS)
    print(f"{model}: WER {rates}; {len(utterances)} utterances")
    path = Path(os.environ.get("ASRKIT_CORPORA", ""), "reference", f"{Path(model).name}.dev-clean.jsonl")
    if path.is_file():
        theirs = {line["id"]: line["text"].strip() for line in map(json.loads, path.read_text().splitlines())}
        print(f"  {sum(each.text == theirs.get(each.id) for each in hypotheses)} of them equal {path.name}")


def show_run(run: Path, model: str, utterances: list[Utterance]) -> None:
    """The baseline is `init_from` as published, with 30 s of context if it is Whisper."""
    config = load_config(run / "config.yaml")
    used = (
        read_corpus(c.path, hours=c.hours, speakers=c.speakers)
        for c in (*config.data.train, *config.data.dev)
    )
    seen = {each.speaker for corpus in used for each in corpus}
    unseen = [each for each in utterances if each.speaker not in seen]
    print(f"{model}: {len(unseen)} utterances of {len({each.speaker for each in unseen})} unseen speakers")
    before, after = (transcribe(name, unseen) for name in (config.init_from, model))
    for name in NORMALIZERS:
        result = scoring.compare(before, after, normalizer=name)
        low, high = (100 * bound for bound in result.interval)
        print(
            f"  {name}: {result.a.wer:.2%} before, {result.b.wer:.2%} after, on {result.a.words} words; "
            f"{100 * result.difference:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a Hugging Face id, a run or a checkpoint")
    models = parser.parse_args().models
    utterances = list(read_corpus("librispeech:dev-clean"))
    for model in models:
        run = Path(model).parents[1] if Path(model, "checkpoint.json").is_file() else Path(model)
        if (run / "config.yaml").is_file():
            show_run(run, model, utterances)
        else:
            show_published(model, utterances)


if __name__ == "__main__":
    main()
