"""A CPU's update leaves padding out of its work, and learns what the plain model, on padded rows, would."""

import contextlib
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.data import Split, TrainingData, prepare
from asrkit.encoders import TransformerEncoder
from asrkit.layers import (
    LogMel,
    Room,
    Subsampling,
    TransformerBlock,
    learning,
    training_packing,
    zero_padding,
)
from asrkit.models import build_model
from asrkit.runtime import graph_options
from asrkit.training import TrainStep, _frame_budget, _preflight
from asrkit.training._frame_budget import FrameBudget
from tests import tiny
from tests.runs import run, write_config, write_corpus
from tests.updates import make_updater

TEXTS = ["a", "ea", "b", "dd a", "cab", "e", "bc", "ad", "c", "de", "ac", "b", "abcde abcde abc"] * 2


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return prepare(write_corpus(tmp_path_factory.mktemp("corpus"), "train", TEXTS))


@pytest.fixture(scope="module")
def data(shards):
    return TrainingData([shards], tokenizer=tiny.TOKENIZER, batch_seconds=8, buckets=1)


def first_batches(data, count):
    with contextlib.closing(data.updates()) as updates:
        return [update.micro_batches[0][0] for update in itertools.islice(updates, count)]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (LogMel(mels=16), [1000]),
        (LogMel(sample_rate=22050, mels=16, normalization="utterance"), [1500]),
        (Subsampling(dim=6, factor=8, kind="conv1d"), [43, 5]),
        (Subsampling(dim=6, factor=4), [16, 9]),
        (Subsampling(dim=6, factor=1), [7, 5]),
    ],
)
def test_utterances_laid_end_to_end_give_the_padded_results_and_gradients(layer, shape):
    random = np.random.default_rng(0)
    layer.build([None, *shape])

    def results(x, lengths):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = zero_padding(*layer(x, lengths))
        upstream = tf.random.stateless_normal(y.shape, [0, 0])
        return [y, *tape.gradient(y, [x, *(w.value for w in layer.trainable_weights)], upstream)]

    for lengths in [*random.integers(0, shape[0] + 1, [4, 4]), [0] * 4, [shape[0]] * 4, [0, 1, 0, shape[0]]]:
        x = random.normal(size=[4, *shape]).astype(np.float32)
        x[np.arange(shape[0]) >= np.array(lengths)[:, None]] = np.nan
        inputs = tf.constant(x), tf.constant(lengths, tf.int32)
        expected = results(*inputs)
        with graph_options(target="cpu"), learning({}, []):
            found = results(*inputs)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4 * (1 + np.abs(other).max()))


@pytest.mark.parametrize(
    ("encoder", "xla"), [("causal", True), ("fastconformer", False), ("transformer", False)]
)
def test_blocks_on_the_real_frames_give_the_padded_gradients_also_in_parts(data, encoder, xla):
    def build():
        spec = tiny.spec(encoder, "ctc")
        spec["ctc"] |= {"consistency_weight": 0.2}
        keras.utils.set_random_seed(0)
        return build_model(spec)

    oracle = build()
    budget = FrameBudget(oracle, data)
    batches = [*first_batches(data, 1), *data.worst_batches()]
    assert [len(budget.parts(batch)) > 1 for batch in batches] == [False, True]
    with make_updater(build=build, budget=budget, train={"xla": xla}) as updater:
        names = [name for group in updater.parameters.groups for name in group.weights]
        for batch in batches:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(oracle(batch, training=True)["loss"])
            gradients = tape.gradient(loss, [oracle.named_weights()[name] for name in names])
            expected = np.concatenate([np.ravel(gradient) for gradient in gradients])
            found = updater.accumulate([[batch]], 0).sums[0][: len(expected)]
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
        assert updater.traced(True).packs


@pytest.mark.parametrize(
    ("encoder", "xla"), [("causal", False), ("transformer", False), ("transformer", True)]
)
def test_packing_and_parts_change_no_dropout_mask(data, encoder, xla):
    sums = []
    for budget in None, FrameBudget(tiny.model(encoder, "ctc"), data):
        with make_updater(encoder, "ctc", dropout=0.3, budget=budget, train={"xla": xla}) as updater:
            sums.append(updater.accumulate([data.worst_batches()], 0).sums[0])
    np.testing.assert_allclose(sums[1], sums[0], rtol=1e-3, atol=1e-4 * np.abs(sums[0]).max())


def test_a_large_encoder_gets_a_few_sizes_that_fit_closely_and_no_parts(data, monkeypatch):
    monkeypatch.setattr(_frame_budget, "_LARGE_ENCODER", 0)
    model = tiny.model("transformer", "ctc")
    budget, sizes = FrameBudget(model, data), set()
    for batch in [*first_batches(data, 20), *data.worst_batches()]:
        rows, samples = batch.audio.shape
        spare = budget.size(batch) - np.sum(model.output_lengths(batch.audio_lengths))
        assert 0 <= spare <= rows * model.output_lengths(samples) / 8 and len(budget.parts(batch)) == 1
        sizes.add(budget.size(batch))
    assert 1 < len(sizes) <= 8 and budget.is_worth_it(Split())


def test_parts_hold_each_utterance_once_and_keep_to_the_budget(data):
    model = tiny.model("transformer", "ctc")
    budget, batches = FrameBudget(model, data), first_batches(data, 30)
    assert np.mean([len(budget.parts(batch)) for batch in batches]) < 1.2
    for batch in [*batches, *data.worst_batches()]:
        parts = budget.parts(batch)
        for field in "audio_lengths", "label_lengths", "weights":
            np.testing.assert_array_equal(sum(getattr(part, field) for part in parts), getattr(batch, field))
        for part in parts:
            assert np.sum(model.output_lengths(part.audio_lengths)) <= budget.size(part)


def test_there_is_no_budget_where_it_would_save_little(shards, data):
    model = tiny.model("transformer", "ctc")
    assert FrameBudget(model, data).is_worth_it(Split())
    assert not FrameBudget(model, data).is_worth_it(Split(replicas=16))  # One row to a replica.
    tight = TrainingData([shards], tokenizer=tiny.TOKENIZER, batch_seconds=1, buckets=8)
    assert not FrameBudget(model, tight).is_worth_it(Split())


@pytest.mark.parametrize(("lengths", "size"), [([3, 1], 5), ([3, 1, 2, 2], 10), ([4, 2], 8)])
def test_room_grows_with_the_views_and_yields_to_audio_that_was_not_planned(lengths, size):
    with graph_options(target="cpu"), learning({}, [], room=Room(tf.constant(5), tf.constant(2))):
        assert training_packing([], tf.constant(lengths), tf.constant(4)).real.shape == [size]


def test_a_users_block_and_a_users_compiled_function_get_padded_rows():
    shapes = []

    class Watched(TransformerBlock):
        def transform(self, inputs, visible, seed):
            shapes.append(inputs["x"].shape)
            return super().transform(inputs, visible, seed)

    plain, own = (TransformerEncoder(dim=8, layers=1, heads=2, subsampling_kind="conv1d") for _ in range(2))
    own.blocks = [Watched(heads=2)]
    inputs = tf.random.stateless_normal([2, 16, 5], [0, 0]), tf.constant([12, 4])
    expected, _ = plain(*inputs)
    with graph_options(target="cpu"), learning({}, [], room=Room(tf.constant(5), tf.constant(2))) as update:
        own(*inputs)
        found, _ = tf.function(plain, jit_compile=True, autograph=False)(*inputs)
        assert shapes == [[2, 4, 8]] and not update.packings
        np.testing.assert_allclose(found, expected, atol=1e-5)
        np.testing.assert_allclose(plain(*inputs)[0], expected, atol=1e-5)
        assert update.packings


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
