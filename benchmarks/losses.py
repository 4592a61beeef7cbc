"""Time asrkit's losses, forward and backward, beside TensorFlowASR's, torchaudio's and TensorFlow's."""

import math

from harness import contest, report
from harness.contest import TENSORFLOW_SETTINGS, Contestant
from harness.shapes import JOINT, joint_flop

FULL, BAND = joint_flop(JOINT.labels + 1), 3 * joint_flop(JOINT.band + 1)
CONTESTANTS = {
    "asrkit_pruned": Contestant("harness.asrkit_steps:pruned", BAND),
    "asrkit_pruned_no_xla": Contestant("harness.asrkit_steps:pruned", BAND, settings=({"xla": False},)),
    # Only the forward product is counted: how much the backward pass visits depends on the data.
    "asrkit_exact": Contestant("harness.asrkit_steps:exact", FULL),
    "tensorflowasr": Contestant(
        "harness.tensorflowasr_steps:exact", 3 * FULL, "tensorflowasr", TENSORFLOW_SETTINGS, ({"xla": True},)
    ),
    "torchaudio": Contestant("harness.torchaudio_steps:exact", 3 * FULL, "torch"),
    "asrkit_ctc": Contestant("harness.asrkit_steps:ctc"),
    "tf_ctc_sparse": Contestant(
        "harness.tensorflow_steps:ctc",
        settings=tuple({"sparse": True} | each for each in TENSORFLOW_SETTINGS),
    ),
    "tf_ctc_dense": Contestant(
        "harness.tensorflow_steps:ctc", settings=({"sparse": False}, {"sparse": False, "xla": True})
    ),
}
PEERS = {
    "pruned": ["tensorflowasr", "torchaudio"],
    "pruned_no_xla": ["tensorflowasr", "torchaudio"],
    "exact": ["tensorflowasr", "torchaudio"],
    "ctc": ["tf_ctc_sparse", "tf_ctc_dense"],
}


def check_agreement(results: dict) -> None:
    """Times compare only if the contestants compute the same thing."""
    for loss in ("exact", "ctc"):
        values = {
            name: results[name]["first_loss"] for name in [f"asrkit_{loss}", *PEERS[loss]] if name in results
        }
        if values and not math.isclose(min(values.values()), max(values.values()), rel_tol=1e-3):
            raise SystemExit(f"The contestants disagree on the {loss} loss: {values}")


def main() -> None:
    options = contest.parse_options(__doc__, CONTESTANTS)
    outcome = contest.run(CONTESTANTS, options)
    results = outcome["results"]
    check_agreement(results)
    comparisons = {
        f"{loss}_{title}": contest.ratios(results, key, f"asrkit_{loss}", peers)
        for loss, peers in PEERS.items()
        for title, key in (("speedup", "step_seconds"), ("memory_saving", "added_bytes"))
    }
    report.show(outcome, comparisons, memory="added", as_json=options.json)


if __name__ == "__main__":
    main()
