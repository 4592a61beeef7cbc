"""Where a run stands when it is started again, and what becomes of settings that have changed."""

import dataclasses
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit.config import Mark, is_marked
from asrkit.errors import RunError
from asrkit.run import Checkpoint, Checkpoints, ModelFolder, Progress, read_checkpoint
from asrkit.runtime import Runtime
from asrkit.training._task import Task


def find_checkpoint(checkpoints: Checkpoints, run_dir: Path, runtime: Runtime) -> Checkpoint | None:
    """The one that the chief picks, on every worker."""
    newest = checkpoints.newest() if runtime.is_chief else None
    if name := runtime.gather(newest.name if newest else None)[0]:
        return read_checkpoint(checkpoints.folder / name)
    if ModelFolder(run_dir).exists():
        raise RunError(
            f"{run_dir} holds a model but no checkpoint, and a new run would overwrite that model. "
            f"Choose a new run_dir; to start there from its weights, also set init_from={run_dir}."
        )
    return None


def _new_changes(task: Task, checkpoint: Checkpoint) -> list[dict[str, Any]]:
    return task.identity.changes[len(checkpoint.identity.changes) :]


def _listed(changes: list[dict[str, Any]]) -> str:
    return "; ".join(f"{each['key']}: {each['old']} -> {each['new']}" for each in changes)


def resumed_progress(task: Task, checkpoint: Checkpoint) -> Progress:
    progress, changes = checkpoint.progress, _new_changes(task, checkpoint)
    log.info("Resuming from step %d.", progress.step)
    if changes:
        log.info("Settings changed since the checkpoint: %s", _listed(changes))
    is_replanned = any(is_marked(each["key"], Mark.PLANS_BATCHES) for each in changes)
    is_beyond = progress.update_in_epoch >= task.data.updates_in_epoch(progress.epoch)
    if is_beyond or (is_replanned and progress.update_in_epoch):
        log.info("The batches are planned differently now, so the data goes on with the next epoch.")
        return dataclasses.replace(progress, epoch=progress.epoch + 1, update_in_epoch=0)
    return progress


def refuse_changes_to_a_finished_run(task: Task, checkpoint: Checkpoint, limits: str) -> None:
    """`limits` names the settings that would let it go on."""
    if changes := [x for x in _new_changes(task, checkpoint) if not is_marked(x["key"], Mark.LENGTH)]:
        raise RunError(
            f"{task.config.run_dir} has finished, at step {checkpoint.progress.step}, so no update would be "
            f"made with the new settings ({_listed(changes)}). To go on with them, also raise {limits}. To "
            "train with them from the beginning, choose a new run_dir."
        )
