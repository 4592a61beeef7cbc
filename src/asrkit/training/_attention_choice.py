"""Choosing between cuDNN's fused attention and the plain form, by a check whose answer is kept."""

import hashlib
import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit import __version__
from asrkit._cache import default_cache_dir
from asrkit._console import log, note_progress
from asrkit._files import atomic_file
from asrkit.config import Config
from asrkit.layers import AttentionKind
from asrkit.run import Progress
from asrkit.runtime import Runtime, machine_key
from asrkit.training._step import TrainStep

_COMMAND = [sys.executable, "-m", "asrkit.training._attention_trial"]
_VERSION = 1
_PATIENCE_SECONDS = 300
_LEAST_SPEEDUP = 1.05  # Less is within the noise of a timing, and would not pay for tracing each shape.
_MOST_SCORES = 2**27  # In a trial, which shares the GPU with the run.
_FEWEST_ROWS = 3  # A full one, a padded one, and filler.
_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}


def choose_attention(
    step: TrainStep, runtime: Runtime, config: Config, batches: Sequence[tuple[int, int]], progress: Progress
) -> None:
    """Have `step` use cuDNN's attention where it is right and faster, and say which form runs.

    Args:
        batches: The rows and samples of the run's batches, the longest first.
        progress: It keeps the choice. The forms round differently, so a new timing does not change a run's.
    """
    if runtime.target != "gpu" or not config.train.xla or not config.train.fused_attention:
        return
    graph = step.accumulate_graph(step.parameters.is_thawed(step.last_clock.step)).graph
    earlier, chosen = progress.fused_attention, []
    for kind in AttentionKind.all_in(graph):
        if earlier is not None and kind.scope not in earlier:
            log.info("Attention (%s) runs in its plain form, as it has so far in this run.", kind)
            continue
        shapes = []
        for rows, samples in dict.fromkeys([batches[0], batches[-1]]):
            frames = int(step.model.output_lengths(np.array([samples]))[0])
            shapes.append([max(min(rows, _MOST_SCORES // (kind.heads * frames**2)), _FEWEST_ROWS), frames])
        answer = _kept_answer({"kind": kind, "shapes": shapes}, runtime)
        answer = min(runtime.gather(answer), key=lambda each: each.get("speedup", 0))
        if "fault" in answer:
            log.info("Attention (%s) runs in its plain form, not cuDNN's: %s.", kind, answer["fault"])
        elif earlier is None and answer["speedup"] < _LEAST_SPEEDUP:
            log.info(
                "Attention (%s) runs in its plain form: cuDNN's is %.2f× as fast.", kind, answer["speedup"]
            )
        else:
            log.info(
                "Attention (%s) runs in cuDNN's fused form, which gives the same and is %.2f× as fast.",
                kind,
                answer["speedup"],
            )
            chosen.append(kind)
    step.accumulator.fused_attention = frozenset(chosen)
    progress.fused_attention = [kind.scope for kind in chosen]


def _kept_answer(job: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    facts = json.dumps([_VERSION, __version__, machine_key(), runtime.describe(), job])
    file = default_cache_dir() / "attention" / f"{hashlib.sha256(facts.encode()).hexdigest()[:32]}.json"
    if file.is_file():
        return json.loads(file.read_text())
    log.info("Checking cuDNN's attention (%s) on this GPU, once", job["kind"])
    answer = _run_trial(job | {"device": _first_gpu()})
    note_progress()
    if answer["lasting"]:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(file) as partial:
                partial.write_text(json.dumps(answer))
        except OSError as error:
            log.warning("The check's answer is not kept: %s: %s.", file.parent, error.strerror)
    return answer


def _first_gpu() -> str:
    visible = tf.config.get_visible_devices("GPU")
    return f"gpu:{tf.config.list_physical_devices('GPU').index(visible[0])}" if visible else "cpu"


def _run_trial(job: dict[str, Any]) -> dict[str, Any]:
    try:
        trial = subprocess.run(
            [*_COMMAND, json.dumps(job)], capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {"fault": f"its check gave no answer in {_PATIENCE_SECONDS} s", "lasting": False}
    if trial.returncode == 0:
        return json.loads(trial.stdout.splitlines()[-1])
    if -trial.returncode in _CRASHES:
        return {
            "fault": f"it crashed its check with {signal.Signals(-trial.returncode).name}",
            "lasting": True,
        }
    last_words = "".join(trial.stderr.strip().splitlines()[-1:])[:200]
    return {"fault": f"its check ended with status {trial.returncode}: {last_words}", "lasting": False}
