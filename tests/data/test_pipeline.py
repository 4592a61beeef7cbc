import itertools
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from asrkit.data import Batch, Noise, Position, Reverb, Shards, Split, TrainingData, dataset
from asrkit.errors import DataError
from tests.data.tones import write_tones

SPEEDS = (0.9, 1.0, 1.1)


@pytest.fixture(scope="module")
def augmented(tones, letters, tmp_path_factory):
    folder = tmp_path_factory.mktemp("augmented")
    sounds = write_tones(folder / "sounds", 3, seed=1).parent
    options = {"noise": Noise(sounds), "reverb": Reverb(sounds), "cache_dir": folder}
    return TrainingData([tones], tokenizer=letters, batch_seconds=1.5, speed_factors=SPEEDS, **options)


def take(data, count, *arguments):
    with closing(data.updates(*arguments)) as updates:
        return list(itertools.islice(updates, count))


def batches(update):
    return [Batch(*map(np.asarray, batch)) for micro_batch in update.micro_batches for batch in micro_batch]


def rows(update):
    """Each real row without its padding, by utterance."""
    return {
        index: (audio[:samples].tobytes(), labels[:count].tolist(), seed)
        for batch in batches(update)
        for audio, samples, labels, count, weight, seed, index in zip(*batch, strict=True)
        if weight
    }


def test_an_epoch_is_the_corpus(tones, letters):
    data, split = TrainingData([tones], tokenizer=letters, batch_seconds=1.5), Split(2, 2)
    updates = take(data, data.updates_in_epoch(0), split)
    assert sorted(np.concatenate([update.indices for update in updates])) == list(range(41))
    assert sum(update.seconds for update in updates) == pytest.approx(tones.seconds)
    assert updates[-1].next_position == Position(1, 0)
    for update in updates:
        assert set(rows(update)) == set(update.indices)
        assert len({(batch.audio.shape, batch.labels.shape) for batch in batches(update)}) == 1
        assert all(any(np.any(batch.weights) for batch in micro) for micro in update.micro_batches)
        for index, (audio, labels, _) in rows(update).items():
            assert (audio, labels) == (tones.audio(index).tobytes(), letters.encode(tones.texts[index]))

    everything = [batch for update in updates for batch in batches(update)]
    assert any(-1 in batch.indices for batch in everything)
    for batch in everything:
        assert " ".join(x.dtype.name for x in batch) == "float32 int32 int32 int32 float32 int64 int64"
        assert (*batch.audio.shape, batch.labels.shape[1]) in data.shapes(split)
        np.testing.assert_array_equal(batch.weights, batch.indices >= 0)
        assert not (batch.audio_lengths + batch.label_lengths)[batch.indices < 0].any()
        for padded, lengths in (batch.audio, batch.audio_lengths), (batch.labels, batch.label_lengths):
            assert not padded[np.arange(padded.shape[1]) >= lengths[:, None]].any()
    fed = sum(batch.audio.size for batch in everything)
    assert data.padding_share(split) == pytest.approx(1 - tones.samples.sum() / fed)


@pytest.mark.parametrize("split", [Split(2), Split(2, 3), Split(8)], ids=str)
def test_the_split_changes_no_update(augmented, split):
    assert list(map(rows, take(augmented, 20, split))) == list(map(rows, take(augmented, 20)))


def test_workers_get_their_own_replicas_and_read_nothing_else(augmented, monkeypatch):
    whole = take(augmented, 12, Split(4, 2))
    part = take(augmented, 12, Split(4, 2, range(2, 4)))
    for everyone, mine in zip(whole, part, strict=True):
        np.testing.assert_equal(mine.indices, everyone.indices)
        expected = [batch for n, batch in enumerate(batches(everyone)) if n % 4 >= 2]
        np.testing.assert_equal(batches(mine), expected)

    read, audio = [], Shards.audio
    monkeypatch.setattr(Shards, "audio", lambda self, i: read.append((len(self), i)) or audio(self, i))
    epoch = augmented._pipeline(Split(4, 2, range(2, 4))).batches(Position(), 1)
    given = [index for batch in epoch.as_numpy_iterator() for index in batch.indices if index >= 0]
    assert sorted(index for size, index in read if size == 41) == sorted(given)
    assert 0 < len(given) < 41


def test_any_start_continues_bit_for_bit(augmented):
    split, epoch = Split(2, 2), augmented.updates_in_epoch(0)
    unbroken = take(augmented, 2 * epoch + 4, split)
    for stop in 1, epoch - 1, epoch, epoch + 2:
        resumed = take(augmented, epoch, split, unbroken[stop - 1].next_position)
        for found, expected in zip(resumed, unbroken[stop:], strict=False):
            assert found.position == expected.position
            np.testing.assert_equal(batches(found), batches(expected))
    assert take(augmented, 1, split, Position(10**9, 2))[0].position == (10**9, 2)
    with pytest.raises(DataError, match="no update"):
        augmented.updates(split, Position(0, epoch))


def test_worst_batches_are_full_and_cover_the_extremes(augmented):
    split = Split(2)
    shapes, worst = augmented.shapes(split), augmented.worst_batches(split)
    found = [(*batch.audio.shape, batch.labels.shape[1]) for batch in worst]
    assert len(set(found)) == len(found) and set(found) <= set(shapes)
    for axes in [1], [0, 1], [0, 2], [0, 1, 2]:
        assert np.array(found)[:, axes].prod(1).max() == np.array(shapes)[:, axes].prod(1).max()
    for batch in worst:
        assert np.all(batch.weights)
        assert np.max(batch.label_lengths) == batch.labels.shape[1]
        assert np.max(batch.audio_lengths) > 0.9 * batch.audio.shape[1]


def test_the_covering_batch_is_the_smallest_of_the_longest_shape_that_none_exceeds(augmented):
    shapes, batch = np.array(augmented.shapes(Split(2))), augmented.covering_batch(Split(2))
    rows, samples, labels = *batch.audio.shape, batch.labels.shape[1]
    assert (samples, labels) == tuple(shapes[:, 1:].max(0)) and np.all(batch.weights)

    def covers(shape):
        measures = [0, 1], [0, 2], [0, 1, 1], [0, 1, 2]
        return all(np.array(shape)[axes].prod() >= shapes[:, axes].prod(1).max() for axes in measures)

    assert covers([rows, samples, labels]) and not covers([rows - 1, samples, labels])


def test_row_lengths_are_those_of_the_epochs_batches(augmented):
    expected = {shape.samples: [] for shape in augmented.shapes()}
    for update in take(augmented, augmented.updates_in_epoch(0), Split()):
        batch = update.micro_batches[0][0]
        expected[batch.audio.shape[1]] += [length for length in batch.audio_lengths.numpy() if length]
    assert list(map(sorted, augmented.row_lengths())) == list(map(sorted, expected.values()))


def test_sample_audio_is_as_recorded(augmented, tones):
    np.testing.assert_equal(augmented.sample_audio(100), [tones.audio(index) for index in range(41)])
    np.testing.assert_equal(augmented.sample_audio(2), [tones.audio(0), tones.audio(20)])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda b: b[:9000] + b"flip" + b[9004:], "fails its checksum"), (lambda b: b[:9000], "cut short")],
)
def test_a_damaged_shard_is_named(tones, letters, tmp_path, damage, cause):
    shards = Shards(shutil.copytree(tones.path, tmp_path / "copy"))
    data = TrainingData([shards], tokenizer=letters, batch_seconds=1.5)
    shard = shards.path / "shard-00000.tfrecord"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(DataError, match=rf"shard-00000\.tfrecord is damaged: .*{cause}"):
        take(data, data.updates_in_epoch(0))


def test_dataset_is_one_call_and_works_in_a_graph(tones, letters, tmp_path):
    import tensorflow as tf

    manifest = write_tones(tmp_path / "more", 7, prefix="v")
    both = dataset([tones, manifest], tokenizer=letters, batch_seconds=2, epochs=2, speed_factors=SPEEDS)
    indices = np.concatenate([batch.indices for batch in both])
    assert np.bincount(indices[indices >= 0]).tolist() == [2] * 48

    one = dataset(str(manifest), tokenizer=letters, batch_seconds=1)
    count = tf.function(lambda: one.reduce(0.0, lambda total, batch: total + tf.reduce_sum(batch.weights)))
    assert count() == 7


def test_a_process_can_end_while_reading(tones):
    script = (
        "import sys; from asrkit import data, text; shards = data.Shards(sys.argv[1]);"
        "tokenizer = text.train_tokenizer(shards.texts, kind='characters');"
        "updates = data.TrainingData([shards], tokenizer=tokenizer, batch_seconds=9, speed_factors=[0.9])"
        ".updates(data.Split(4, 4)); next(updates)"
    )
    result = subprocess.run([sys.executable, "-c", script, tones.path], capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert b"Traceback" not in result.stderr
