"""Naming the utterances of an update that failed, and keeping its batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrkit.data import Batch, TrainingData, Update
from asrkit.run import writing
from asrkit.runtime import Runtime
from asrkit.training._step import Outcome

_UTTERANCES_NAMED, _MOST_SAVED_BATCHES = 8, 20


def gather_evidence(
    update: Update, outcome: Outcome, data: TrainingData, runtime: Runtime, file: Path
) -> str:
    """Save this worker's batches under the name of `file`, and say who is at fault. All workers call it."""
    faults = [fault for found in runtime.gather(list(outcome.faults.items())) for fault in found]
    if faults:
        opening, names = "At fault", [f"{data.utterance_id(index)} ({fault})" for index, fault in faults]
    else:
        opening, names = "It held", [data.utterance_id(index) for index in update.indices]
    listed = ", ".join(names[:_UTTERANCES_NAMED])
    if len(names) > _UTTERANCES_NAMED:
        listed += f" and {len(names) - _UTTERANCES_NAMED} more"

    if len(list(file.parent.glob("*.npz"))) >= _MOST_SAVED_BATCHES:
        return f"{opening}: {listed}."
    if runtime.worker_count > 1:
        file = file.with_stem(f"{file.stem}-worker-{runtime.worker_index}")
    _save([batch for micro_batch in update.micro_batches for batch in micro_batch], file)
    return f"{opening}: {listed}. The batch is in {file}."


def _save(batches: Sequence[Batch], file: Path) -> None:
    fields = {key: np.concatenate([getattr(batch, key) for batch in batches]) for key in Batch._fields}
    with writing(file.parent):
        file.parent.mkdir(exist_ok=True)
        np.savez(file, allow_pickle=False, **fields)
