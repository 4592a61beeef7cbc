import contextlib

import numpy as np
import pytest

from asrkit.data import LabelFormat, Position, Split, TrainingData
from asrkit.data._joining import JoinedPlan
from asrkit.errors import ConfigError
from tests.data.tones import RATE


def random_plan(seed, **options):
    rng = np.random.default_rng(seed)
    samples, labels, languages = rng.integers(5, 130, 400), rng.integers(0, 12, 400), rng.integers(0, 3, 400)
    limits = {"window_samples": 120 + 400 * (seed % 2), "window_labels": 30 + 200 * (seed % 3)}
    plan = JoinedPlan(
        samples, labels, languages=languages, batch_samples=1500, seed=seed, **limits, **options
    )
    return plan, labels, languages, limits


@pytest.mark.parametrize("seed", range(6))
def test_an_epoch_has_every_utterance_once_in_windows_of_one_language_that_fit(seed):
    plan, labels, languages, limits = random_plan(seed, speed_factors=(0.9, 1.1))
    (shape,) = plan.buckets
    epoch = plan.epoch(seed)
    windows = [epoch.update(number)[0] for number in range(len(epoch))]
    rows = [draws[row : row + 1].utterances() for draws in windows for row in range(len(draws))]
    assert sorted(np.concatenate([row.indices for row in rows])) == list(range(400))
    assert all(len(draws) == shape.rows for draws in windows[:-1])
    for row in rows:
        assert len(set(languages[row.indices])) == 1
        assert row.lengths.sum() <= (shape.samples if len(row) == 1 else limits["window_samples"])
        assert labels[row.indices].sum() <= shape.labels <= limits["window_labels"]


def test_a_quarter_of_the_windows_have_a_random_length_and_each_epoch_joins_anew():
    ones = np.ones(20_000, np.int64)
    plan = JoinedPlan(
        ones, ones, languages=0 * ones, batch_samples=40, window_samples=20, window_labels=99, seed=0
    )
    lengths = plan.epoch(0).draws.lengths.sum(1)
    assert np.mean(lengths < 20) == pytest.approx(0.25, abs=0.04)
    assert np.mean(lengths[lengths < 20]) == pytest.approx(9.5, abs=1)
    first, second = ({tuple(row) for row in plan.epoch(number).draws.indices} for number in (0, 1))
    assert len(first & second) < 0.01 * len(first)


def take(data, split, count, start=None):
    with contextlib.closing(data.updates(split, start or Position())) as updates:
        return [next(updates) for _ in range(count)]


def rows_of(update):
    batches = [batch for micro_batch in update.micro_batches for batch in micro_batch]
    return sorted(
        (int(b.indices[i]), b.audio[i].numpy().tobytes(), tuple(b.labels[i, : b.label_lengths[i]].numpy()))
        for b in batches
        for i in np.flatnonzero(b.weights)
    )


def test_a_window_is_its_utterances_in_order_with_their_true_times(tones, letters):
    seen = {}

    class Noting(LabelFormat):
        def __call__(self, row, language, seed):
            seen[seed] = row
            return super().__call__(row, language, seed)

    data = TrainingData(
        [tones], tokenizer=letters, batch_seconds=1.5, join_seconds=1.5, label_format=Noting(letters)
    )
    updates = take(data, Split(), data.updates_in_epoch(0))
    assert max(len(update.indices) for update in updates) > 3
    for update in updates:
        ((batch,),) = update.micro_batches
        waveforms, texts = [tones.audio(i) for i in update.indices], [tones.texts[i] for i in update.indices]
        np.testing.assert_array_equal(batch.audio[0, : batch.audio_lengths[0]], np.concatenate(waveforms))
        assert list(batch.labels[0, : batch.label_lengths[0]]) == letters.encode(" ".join(texts))
        ends = np.cumsum([len(waveform) for waveform in waveforms]) / RATE
        assert seen[int(batch.seeds[0])] == list(zip(texts, [0, *ends[:-1]], ends, strict=True))


def test_devices_and_a_restart_do_not_change_the_windows(tones, letters):
    def make():
        return TrainingData(
            [tones], tokenizer=letters, batch_seconds=3, join_seconds=1, speed_factors=(0.9, 1.1)
        )

    whole = take(make(), Split(), 9)
    assert whole[-1].position.epoch == 1
    resumed = take(make(), Split(2, 2), 6, whole[3].position)
    assert list(map(rows_of, resumed)) == list(map(rows_of, whole[3:]))


def test_a_window_keeps_to_the_models_limits(tones, letters):
    def rule(samples, labels, repeats, longest):
        return [(longest > 2 * RATE, "longer than 2 s", ""), (labels > 14, "too wordy", "")]

    options = {"tokenizer": letters, "batch_seconds": 4, "length_rule": rule}
    assert TrainingData([tones], join_seconds=2, **options).shapes()[0].labels == 14
    with pytest.raises(ConfigError, match="join_seconds is 3, and such a window is longer than 2 s"):
        TrainingData([tones], join_seconds=3, **options)
