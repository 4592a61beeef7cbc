"""Time transcribing with Parakeet CTC and TDT, beside transformers on PyTorch, both in float32.

It reads 8 utterances of LibriSpeech dev-clean, under $ASRKIT_CORPORA or else downloaded.
"""

import os
import tempfile
from pathlib import Path

from harness import contest, report
from harness.contest import Contestant
from harness.speech import VARIABLE
from pretrained import write_speech

MODELS = {"ctc": "nvidia/parakeet-ctc-0.6b", "tdt": "nvidia/parakeet-tdt-0.6b-v3"}
CONTESTANTS = {}
for head, model in MODELS.items():
    CONTESTANTS[f"asrkit_{head}"] = Contestant(
        "harness.asrkit_pretrained:transcribe", settings=({"name": model},)
    )
    CONTESTANTS[f"transformers_{head}"] = Contestant(
        "harness.transformers_steps:parakeet",
        environment="transformers",
        settings=({"name": model, "batch": 1}, {"name": model, "batch": 4}),
    )


def main() -> None:
    options = contest.parse_options(__doc__, CONTESTANTS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[VARIABLE] = folder
        seconds = write_speech(Path(folder), "dev-clean", 8)
        outcome = contest.run(CONTESTANTS, options)
    results, speedups = outcome["results"], {}
    for head in MODELS:
        speedups |= contest.ratios(results, "step_seconds", f"asrkit_{head}", [f"transformers_{head}"])
    rates = {name: seconds / result["step_seconds"] for name, result in results.items()}
    outcome["audio_seconds"] = seconds
    report.show(outcome, {"speedup": speedups, "times_real_time": rates}, memory="peak", as_json=options.json)


if __name__ == "__main__":
    main()
