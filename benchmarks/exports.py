"""Export models in every format that they allow, and compare each export with its model on a whole corpus.

A model that can stream is also compared chunk by chunk. The rows are printed as Markdown.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import asrkit
from asrkit.corpora import Corpus, read_corpus
from asrkit.errors import ModelError

VARIANTS = {
    "SavedModel": {"format": "savedmodel"},
    "LiteRT": {"format": "litert"},
    "LiteRT, 8-bit": {"format": "litert", "int8": True},
    "ONNX": {"format": "onnx"},
    "ONNX, 8-bit": {"format": "onnx", "int8": True},
}


def megabytes(path: Path) -> float:
    files = path, path.with_name(f"{path.name}.data"), *path.rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def rows(model: str, corpus: Corpus, variants: list[str], scratch: Path) -> Iterator[list[str]]:
    original = asrkit.load(model)
    evaluate = asrkit.inference.evaluate
    wanted = {False: evaluate(original, corpus)}
    try:
        wanted[True] = evaluate(original, corpus, stream=True)
    except ModelError as error:
        if "cannot stream" not in str(error):
            raise
    for name in variants:
        options, path = VARIANTS[name], scratch / name
        if options["format"] != "savedmodel" and next(iter(original.model.heads)) == "attention":
            continue
        agreement = asrkit.export.export_model(original.model, original.tokenizer, path, **options)
        exported = asrkit.load(path)
        for stream, theirs in wanted.items():
            ours = evaluate(exported, corpus, stream=stream)
            same = sum(a.text == b.text for a, b in zip(ours.hypotheses, theirs.hypotheses, strict=True))
            yield [
                Path(model).name,
                name + ", streamed" * stream,
                f"{megabytes(path):.1f}",
                f"{same} of {len(ours.hypotheses)}",
                f"{theirs.score.wer:.2%}",
                f"{ours.score.wer:.2%}",
                f"{agreement.encoder_error:.0e}, {agreement.edits} of {agreement.labels}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--only", action="append", choices=VARIANTS, help="Leave out the other variants.")
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.corpus)
    print("| Model | Export | MB | Same transcripts | Model's WER | Export's WER | Check: error, edits |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            for row in rows(model, corpus, arguments.only or list(VARIANTS), Path(scratch)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
