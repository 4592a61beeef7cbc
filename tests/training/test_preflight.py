import pytest

from asrkit.data import TrainingData
from asrkit.training import TrainStep, _preflight
from tests.runs import run, write_config


@pytest.mark.parametrize("has_memory", [True, False])
def test_with_many_shapes_and_spare_memory_one_batch_stands_for_the_worst(tmp_path, monkeypatch, has_memory):
    tried, accumulate = [], TrainStep.accumulate

    def recorded(updater, micro_batches, step):
        tried.append(tuple(micro_batches[0][0].audio.shape))
        return accumulate(updater, micro_batches, step)

    planned = []
    shapes = TrainingData.shapes
    monkeypatch.setattr(TrainStep, "accumulate", recorded)
    monkeypatch.setattr(TrainingData, "shapes", lambda *args: planned.append(args[0]) or shapes(*args))
    monkeypatch.setattr(_preflight, "available_host_bytes", lambda: 2**40 if has_memory else 1)
    config = write_config(tmp_path, ["abcde abcde abc"[:size].strip() for size in range(1, 16)] * 4)
    run(config, "data.buckets=6", "data.dev=[]", "train.max_steps=1", "train.accumulation_steps=1")
    data = planned[0]
    expected = [data.covering_batch()] if has_memory else data.worst_batches()
    assert tried[:-1] == [tuple(batch.audio.shape) for batch in expected]
    assert len(data.worst_batches()) > 1
