"""Time asrkit on one GPU beside PyTorch with transformers, in bfloat16, and write a report.

Weights and audio are random, so it needs no corpus and no model. Each contestant has a process of its own,
and one that fails does not stop the others.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

from harness.environments import python_for
from harness.gpu_jobs import JOBS, Job

OURS, EAGER, COMPILED = "asrkit", "PyTorch", "PyTorch, torch.compile"
_NAME_CHARACTERS, _ERROR_LINES = 90, 12


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rehearse", action="store_true", help="at toy sizes, on the CPU")
    add("--only", default="", metavar="TEXT", help="the jobs with this in their names")
    add("--peer-python", type=Path, help="one with PyTorch and transformers; by default they are installed")
    add("--report", type=Path, default=Path("build/gpu-benchmark.md"))
    options = parser.parse_args()
    if not any(options.only in name for name in JOBS):
        parser.error(f"--only: no job has {options.only!r} in its name. They are: {'; '.join(JOBS)}")
    return options


def attempt(python: Path, module: str, job: Job, *arguments: str) -> dict:
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    command = [str(python), "-m", f"harness.{module}", json.dumps(dataclasses.asdict(job)), *arguments]
    process = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, errors="replace"
    )
    if process.returncode:
        ending = "\n".join(process.stderr.splitlines()[-_ERROR_LINES:])
        return {"error": f"It ended with status {process.returncode}:\n{ending}"}
    return json.loads(process.stdout.splitlines()[-1])


def table(*rows: list[str]) -> str:
    """In Markdown. The first is the header."""
    rule = ["---"] + ["--:"] * (len(rows[0]) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


def section(name: str, job: Job, results: dict[str, dict]) -> str:
    """Arithmetic is as PyTorch counts it in its own model."""
    ours, eager = results[OURS], results[EAGER]
    rows, details = [["", "ms", "asrkit is faster by", "Of peak", "Busy", "Launches", "First, s"]], []
    for who, result in results.items():
        if "error" in result:
            details.append(f"{who} failed.\n\n````text\n{result['error']}\n````\n")
            continue
        seconds = result["seconds"]
        rows.append(
            [
                f"{who}, {result['note']}" if "note" in result else who,
                f"{1e3 * seconds:,.1f}",
                f"{seconds / ours['seconds']:.2f}×" if who != OURS and "seconds" in ours else "",
                f"{eager['flop'] / seconds / eager['peak_flops']:.0%}" if "flop" in eager else "",
                f"{result['busy_share']:.0%}",
                f"{result['launches']:,}",
                f"{result['first_seconds']:.0f}",
            ]
        )
        kernels = [
            [f"`{kernel[:_NAME_CHARACTERS].replace('|', '/')}`", f"{1e3 * time:.2f}"]
            for kernel, time in result["kernels"]
        ]
        largest = table(["Kernel", "ms"], *kernels)
        details.append(f"<details><summary>The largest kernels of {who}</summary>\n\n{largest}\n</details>\n")
    return "\n".join([f"### {name}: {job.rows} × {job.seconds:g} s\n", table(*rows), *details])


def report(jobs: dict[str, Job], results: dict[str, dict[str, dict]], *, rehearsal: bool) -> str:
    everything = [result for by_contestant in results.values() for result in by_contestant.values()]
    facts = dict.fromkeys(each[key] for key in ("device", "version") for each in everything if key in each)
    if peaks := [each["peak_flops"] for each in everything if "peak_flops" in each]:
        facts[f"a peak of {max(peaks) / 1e12:.3g} TFLOP/s in a bfloat16 product"] = None
    title = "## asrkit's GPU benchmark" + (", rehearsed at toy sizes on a CPU" if rehearsal else "")
    sections = [section(name, jobs[name], by_contestant) for name, by_contestant in results.items()]
    text = "\n".join([f"{title}\n", f"{'; '.join(facts)}\n", *sections])
    return text.replace(str(Path.cwd()), ".").replace(str(Path.home()), "~")


def main() -> None:
    options = parse_options()
    device = "cpu" if options.rehearse else "gpu"
    if (
        not options.rehearse
        and subprocess.run([sys.executable, "-m", "asrkit", "doctor", "devices=gpu:0"]).returncode
    ):
        raise SystemExit("There is no GPU to time. --rehearse runs at toy sizes on the CPU.")
    peer = options.peer_python or python_for("transformers", gpu=not options.rehearse)
    contestants = {
        OURS: (Path(sys.executable), "gpu_asrkit", []),
        EAGER: (peer, "gpu_transformers", ["eager"]),
        COMPILED: (peer, "gpu_transformers", ["compiled"]),
    }
    jobs = {
        name: job.toy() if options.rehearse else job for name, job in JOBS.items() if options.only in name
    }
    results: dict[str, dict[str, dict]] = {}
    options.report.parent.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        results[name] = {}
        for who, (python, module, mode) in contestants.items():
            print(f"{name}: {who}", file=sys.stderr, flush=True)
            results[name][who] = attempt(python, module, job, device, *mode)
        text = report(jobs, results, rehearsal=options.rehearse)
        options.report.write_text(
            text, encoding="utf-8"
        )  # After each job, in case the machine is taken away.
    print(f"{text}\nThe report is in {options.report}.")
    if any("error" in result for by_contestant in results.values() for result in by_contestant.values()):
        raise SystemExit("Some contestants failed.")


if __name__ == "__main__":
    main()
