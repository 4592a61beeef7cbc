"""A trained model's WER and speed with each search, and the time of greedy search beside the encoder's.

Tracing and reading files are not timed. `p` is from a paired bootstrap against greedy search.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

import asrkit
from asrkit import scoring
from asrkit.corpora import read_corpus
from asrkit.errors import ModelError


def seconds_of(work: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    work()
    return clock() - started


def against_encoder(
    model, waveforms: list[np.ndarray], rows: int, arguments: argparse.Namespace
) -> dict[str, float]:
    """Both graphs run from waveforms, in turn, on the same batches of like lengths."""
    import tensorflow as tf

    ordered, batches = sorted(waveforms, key=len), []
    for start in range(0, len(ordered), rows):
        group = ordered[start : start + rows]
        audio = np.stack([np.pad(x, (0, len(group[-1]) - len(x))) for x in group])
        batches.append((tf.constant(audio), tf.constant(list(map(len, group)))))

    def search(audio, lengths):
        return asrkit.decoding.greedy_search(next(iter(model.heads.values())), *model.encode(audio, lengths))

    signature = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)
    graphs = [tf.function(f, input_signature=signature, autograph=False) for f in (model.encode, search)]
    rounds = [
        [
            seconds_of(lambda g=g: [g(*batch)[-1].numpy() for batch in batches], arguments.clock)
            for g in graphs
        ]
        for _ in range(1 + arguments.repeats)
    ]
    encoder, greedy = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    return {"rows": rows, "encoder_seconds": encoder, "greedy_seconds": greedy, "ratio": greedy / encoder}


def searches(recognizer, arguments: argparse.Namespace) -> Iterator[tuple[str, dict]]:
    yield "greedy", {}
    yield f"beam {arguments.beam}", {"beam": arguments.beam}
    if arguments.lm:
        yield f"beam {arguments.beam}, n-gram", {"beam": arguments.beam, "lm": arguments.lm}
    if arguments.hotwords:
        yield f"beam {arguments.beam}, hotwords", {"beam": arguments.beam, "hotwords": arguments.hotwords}
    try:
        yield f"stream, {recognizer.stream().chunk_ms:g} ms", {"stream": True}
    except ModelError as error:
        if arguments.chunk_ms:
            raise SystemExit(str(error)) from None
    for chunk_ms in arguments.chunk_ms:
        yield f"stream, {chunk_ms:g} ms", {"chunk_ms": chunk_ms}


def compare_searches(
    recognizer, utterances: list, waveforms: list, arguments: argparse.Namespace
) -> Iterator[dict]:
    rate, greedy = recognizer.sample_rate, None
    for name, options in searches(recognizer, arguments):
        recognizer.transcribe(waveforms[0], rate, **options)
        started = arguments.clock()
        results = recognizer.transcribe_batch(waveforms, rate, **options)
        speed = sum(result.seconds for result in results) / (arguments.clock() - started)
        found = [scoring.Hypothesis(u.id, u.text, r.text) for u, r in zip(utterances, results, strict=True)]
        greedy = greedy or found
        comparison = scoring.compare(greedy, found)
        yield {"search": name, "wer": comparison.b.wer, "p": comparison.p_value, "times_real_time": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/an4/dev.jsonl")
    parser.add_argument("--head")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--lm", help="an ARPA file")
    parser.add_argument("--hotwords", nargs="+")
    parser.add_argument(
        "--chunk-ms", type=float, nargs="+", default=[], help="more chunk lengths to stream with"
    )
    parser.add_argument("--repeats", type=int, default=7, help="of the timing beside the encoder; 0 skips it")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, as suits a busy machine")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    arguments.clock = time.process_time if arguments.cpu_time else time.perf_counter
    recognizer = asrkit.load(arguments.model, head=arguments.head)
    utterances = list(read_corpus(os.path.expandvars(arguments.corpus)))
    waveforms = [utterance.load(recognizer.sample_rate) for utterance in utterances]

    def show(row: dict, line: str) -> None:
        print(json.dumps(row) if arguments.json else line.format(**row), flush=True)

    for row in compare_searches(recognizer, utterances, waveforms, arguments):
        show(row, "{search:<20} WER {wer:6.2%}  p = {p:<6.2g} {times_real_time:,.0f}x real time")
    for rows in (16, 1) if arguments.repeats and not arguments.head else ():
        row = against_encoder(recognizer.model, waveforms, rows, arguments)
        show(
            row,
            "{rows} rows: encoder {encoder_seconds:.3f} s, greedy {greedy_seconds:.3f} s: {ratio:.2f}x",
        )


if __name__ == "__main__":
    main()
