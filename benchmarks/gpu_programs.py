"""Compile every XLA program of the trainer's update for an H100, with no GPU, and count what it would do.

Nothing is run or autotuned, and JAX's XLA is not the very one in TensorFlow: the counts are no timings.
With --run, the programs are also run, checked against the CPU, and timed beside torchaudio.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import median

from harness import contest
from harness.environments import python_for

# name: a recipe, and settings for it
FAMILIES = {
    "conformer_transducer": ["librispeech/conformer_transducer_large"],
    "conformer_ctc": ["librispeech/conformer_ctc"],
    "streaming_transducer": [
        "librispeech/conformer_transducer_small",
        "model.encoder.causal=true",
        "model.transducer.loss=exact",
    ],
    "fastconformer_tdt": [
        "librispeech/conformer_transducer_large",
        "model.encoder={type: fastconformer, dim: 512, layers: 17, heads: 8}",
        "model.transducer={type: tdt, predictor_dim: 640, joint_dim: 640}",
    ],
    "lstm_transducer": ["librispeech/lstm_transducer"],
    "deepspeech": ["librispeech/deepspeech"],
    "las": ["librispeech/las"],
    "transformer": ["librispeech/transformer"],
    "whisper": ["an4/finetune_whisper", "finetune.short_context=false"],
    "wav2vec2": ["librispeech/finetune_wav2vec2"],
    "parakeet": [
        "librispeech/finetune_wav2vec2",
        "init_from=nvidia/parakeet-tdt-0.6b-v3",
        "finetune={freeze: [], lora: {}}",
    ],
}
LABELS_PER_SECOND = 3.75
LARGEST_DIFFERENCE = 0.05  # Of an output's norm. A bfloat16 has eight bits.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=f"by default all of {', '.join(FAMILIES)}; or a config")
    add("--rows", type=int, default=32, help="utterances in the batch (default 32)")
    add("--seconds", type=float, default=16, help="of the longest utterance (default 16)")
    add("--folder", type=Path, default=Path("build/gpu-programs"), help="where the programs are written")
    add("--lowered", action="store_true", help="use the programs in that folder, and no TensorFlow")
    add("--run", choices=["gpu", "cpu"], help="run on this device, in place of counting; cpu is a rehearsal")
    add("--no-peer", action="store_true", help="with --run, leave torchaudio out")
    return parser.parse_args()


def in_environment(python: Path | str, module: str, *arguments: object, **variables: str) -> None:
    """One process for each step, so that none holds another's memory or libraries."""
    command = [str(python), "-m", f"harness.{module}", *map(str, arguments)]
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    if subprocess.run(command, env=os.environ | variables | {"PYTHONPATH": paths}).returncode:
        raise SystemExit(f"This failed (its output is above): {' '.join(command)}")


def read(file: Path) -> dict:
    return json.loads(file.read_text())


def print_row(name: str, *cells: object) -> None:
    print(f"  {name:28}" + "".join(f"{cell:>16}" for cell in cells))


def show_counts(folder: Path) -> list[str]:
    """Print a family's table, and return its faults."""
    update, counts = read(folder / "update.json"), read(folder / "counts.json")
    print_row("", "calls", "launches", "unknown loops", "GB moved", "scratch, MB")
    total, scratch = Counter[str](), 0

    def show(name: str, calls: int, count: dict, scratch: int) -> None:
        sizes = f"{count['bytes'] / 1e9:.2f}", f"{scratch / 1e6:,.0f}"
        print_row(name, calls, f"{count['launches']:,}", count["unknown_loops"], *sizes)

    for name, program in update["programs"].items():
        count, calls = counts[name], program["calls"]
        count["unknown_loops"] = max(count["unknown_loops"], program["unknown_loops_in_tensorflow"])
        show(name, calls, count, count["scratch"])
        total.update({key: calls * value for key, value in count.items()}, calls=calls)
        scratch = max(scratch, count["scratch"])
    show("the update", total["calls"], total, scratch)
    outside = update["outside_xla"]
    print(
        f"  Outside XLA, and not counted: {outside['ops']:,} ops before TensorFlow folds any, with "
        f"{outside['cudnn_rnns']} cuDNN RNN calls and {outside['loops_and_branches']} loops or branches; "
        f"and {outside['assignments']:,} assignments of weights, which launch nothing."
    )
    waits = total["unknown_loops"] + total["branches"] + outside["loops_and_branches"]
    return [f"{folder.name} has {waits} loops or branches that would wait for the host"] if waits else []


def show_runs(folder: Path) -> list[str]:
    """Print a family's table, and return its faults."""
    programs, runs = read(folder / "update.json")["programs"], read(folder / "runs.json")
    print_row("", "calls", "ms", "off the CPU by")
    for name, run in runs.items():
        print_row(name, programs[name]["calls"], f"{1e3 * run['seconds']:.2f}", f"{run['difference']:.1e}")
    total = sum(programs[name]["calls"] * run["seconds"] for name, run in runs.items())
    print_row("the update's programs", "", f"{1e3 * total:.2f}")
    wrong = [name for name, run in runs.items() if not run["difference"] <= LARGEST_DIFFERENCE]
    return [f"{folder.name}/{name} does not give the CPU's results" for name in wrong]


def show_peer(shape: dict, device: str) -> None:
    print("\ntorchaudio, both passes, at the sizes of conformer_transducer")
    python = python_for("torch", gpu=device == "gpu")
    for part in "conformer_block", "joint_and_rnnt_loss", "ctc_loss":
        result = contest.launch(python, f"harness.torchaudio_parts:{part}", shape, steps=10)
        print_row(part, f"on the {result['device'].upper()}", f"{1e3 * median(result['times']):.2f} ms")


def main() -> None:
    options, faults = parse_options(), []
    jax = python_for("jax", gpu=False)
    platforms = "cuda,cpu" if options.run == "gpu" else "cpu"
    for family in options.families or FAMILIES:
        folder = options.folder / Path(family).stem
        if not options.lowered:
            labels = max(round(LABELS_PER_SECOND * options.seconds), 1)
            job = folder, options.rows, options.seconds, labels, *FAMILIES.get(family, [family])
            in_environment(sys.executable, "lowering", *job, CUDA_VISIBLE_DEVICES="")
        elif not (folder / "update.json").is_file():
            raise SystemExit(f"{folder} holds no programs. Write them first, without --lowered.")
        in_environment(jax, "jax_programs", folder, options.run or "count", JAX_PLATFORMS=platforms)
        shape = read(folder / "update.json")["shape"]
        place = f"run on the {options.run.upper()}" if options.run else "compiled for an H100"
        print(f"\n{family}, {shape['rows']} × {shape['seconds']:g} s in bfloat16, {place}")
        faults += show_runs(folder) if options.run else show_counts(folder)
        sys.stdout.flush()
    if options.run and not options.no_peer:
        show_peer(shape, options.run)
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
