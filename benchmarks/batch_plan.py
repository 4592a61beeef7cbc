"""Padding on a real corpus and on a simulated 960-hour index, and the cost of planning a very large one."""

import argparse
import json
import os
import resource
import time

import numpy as np

from asrkit.corpora import read_corpus
from asrkit.data import Split
from asrkit.data._plan import BatchPlan

RATE, SPEEDS = 16000, (0.9, 1.0, 1.1)
LIBRISPEECH_UTTERANCES = 281_241


def simulated_index(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Samples and label counts shaped like LibriSpeech's: mostly 12 to 17 s, many shorter, a few longer."""
    random = np.random.default_rng(0)
    seconds = np.minimum(random.normal(14.4, 1.4, count), 17.3)
    for share, low, high in (0.3, 1.4, 13.5), (0.0003, 17.3, 30):
        chosen = random.random(count) < share
        seconds[chosen] = random.uniform(low, high, chosen.sum())
    return (seconds * RATE).astype(np.int64), (seconds * random.uniform(2.5, 5, count)).astype(np.int64)


def padding(batch_seconds: int) -> dict[str, float]:
    samples, labels = simulated_index(LIBRISPEECH_UTTERANCES)
    plan = BatchPlan(samples, labels, batch_samples=batch_seconds * RATE, speed_factors=SPEEDS)
    epoch = plan.epoch(0)
    return {
        "hours": samples.sum() / RATE / 3600,
        "batch_seconds": batch_seconds,
        "mean_update_seconds": epoch.draws.lengths.sum() / RATE / len(epoch),
        "shapes": len(plan.buckets),
        "padding": plan.padding_share(Split(8)),
        "padding_2_accumulation_steps": plan.padding_share(Split(8, 2)),
        "padding_4_accumulation_steps": plan.padding_share(Split(8, 4)),
    }


def real_padding(corpus: str) -> list[dict[str, float]]:
    """On one device, over five epochs."""
    samples = np.array([round(utterance.audio.probe().seconds * RATE) for utterance in read_corpus(corpus)])
    rows = []
    for batch_seconds in 30, 60, 120, 240:
        plan = BatchPlan(
            samples, np.ones_like(samples), batch_samples=batch_seconds * RATE, speed_factors=SPEEDS
        )
        shares = [plan.padding_share(Split(), epoch) for epoch in range(5)]
        rows.append(
            {
                "hours": samples.sum() / RATE / 3600,
                "batch_seconds": batch_seconds,
                "shapes": len(plan.buckets),
                "padding": float(np.mean(shares)),
                "worst_epoch": max(shares),
            }
        )
    return rows


def cost(utterances: int) -> dict[str, float]:
    samples, labels = simulated_index(utterances)
    wall, cpu = time.perf_counter(), time.process_time()
    BatchPlan(samples, labels, batch_samples=2000 * RATE, speed_factors=SPEEDS).epoch(0)
    return {
        "utterances": utterances,
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/LibriSpeech/train-clean-5")
    parser.add_argument("--utterances", type=int, default=3_000_000, help="the size of the large index")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    large, sizes = cost(arguments.utterances), [padding(seconds) for seconds in (1500, 2000, 2500)]
    real = real_padding(os.path.expandvars(arguments.corpus))
    if arguments.json:
        print(json.dumps({"large_index": large, "corpus": real, "on_8_replicas": sizes}))
        return
    print(
        "{utterances:,} utterances: {seconds:.1f} s ({cpu_seconds:.1f} s CPU), {peak_mb:.0f} MB".format(
            **large
        )
    )
    for row in real:
        print(
            "{hours:.1f} h of real speech, batch_seconds={batch_seconds}: {shapes} shapes, "
            "{padding:.1%} padding ({worst_epoch:.1%} in the worst of 5 epochs)".format(**row)
        )
    for row in sizes:
        print(
            "{hours:.0f} h on 8 replicas, batch_seconds={batch_seconds} (mean {mean_update_seconds:.0f}): "
            "{shapes} shapes, {padding:.1%} padding; with 2 and 4 accumulation steps, "
            "{padding_2_accumulation_steps:.1%} and {padding_4_accumulation_steps:.1%}".format(**row)
        )


if __name__ == "__main__":
    main()
