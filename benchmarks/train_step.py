"""Time one update of a Conformer-S transducer on 4 × 10 s of audio, beside TensorFlowASR and torchaudio."""

from harness import contest, report
from harness.contest import TENSORFLOW_SETTINGS, Contestant
from harness.shapes import UPDATE, update_flop

OURS = update_flop(positions=5, relative=True)
CONTESTANTS = {
    "asrkit": Contestant("asrkit_update:make_update", OURS),
    "asrkit_low_memory": Contestant("asrkit_update:make_update", OURS, settings=({"low_memory": True},)),
    "asrkit_fastconformer_tdt": Contestant("asrkit_update:make_update", settings=({"fast": True},)),
    "tensorflowasr": Contestant(
        "harness.tensorflowasr_steps:update",
        update_flop(positions=UPDATE.labels + 1, relative=True),
        "tensorflowasr",
        settings=TENSORFLOW_SETTINGS,
        compiled_settings=({"xla": True},),
    ),
    # With no joint and no loss, this bounds from below the time of any PyTorch transducer loss.
    "torch_no_loss": Contestant(
        "harness.torchaudio_steps:update",
        update_flop(positions=0, relative=False),
        "torch",
        settings=({"with_loss": False},),
        compiled_settings=({"with_loss": False, "compiled": True},),
    ),
    "torchaudio": Contestant(
        "harness.torchaudio_steps:update",
        update_flop(positions=UPDATE.labels + 1, relative=False),
        "torch",
        settings=({"with_loss": True},),
        compiled_settings=({"with_loss": True, "compiled": True},),
    ),
}
PEERS = ["tensorflowasr", "torch_no_loss", "torchaudio"]


def main() -> None:
    options = contest.parse_options(__doc__, CONTESTANTS)
    outcome = contest.run(CONTESTANTS, options)
    results = outcome["results"]
    comparisons = {
        "speedup": contest.ratios(results, "step_seconds", "asrkit", PEERS),
        "first_step_speedup": contest.ratios(results, "first_step_seconds", "asrkit", PEERS),
        "memory_saving": contest.ratios(results, "peak_bytes", "asrkit", PEERS),
        "low_memory_saving": contest.ratios(results, "peak_bytes", "asrkit_low_memory", PEERS),
        "share_of_conformer_time": contest.ratios(
            results, "step_seconds", "asrkit", ["asrkit_fastconformer_tdt"]
        ),
    }
    report.show(outcome, comparisons, memory="peak", as_json=options.json)


if __name__ == "__main__":
    main()
