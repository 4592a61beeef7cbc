import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.config._schema import OptimizerSettings
from asrkit.data import Split, TrainingData, prepare
from asrkit.layers import Clock, LogMel, SpecAugment
from asrkit.models import CTCHead, SpeechModel, build_model
from asrkit.optim import LearningRate, make_rule
from asrkit.run import Variant
from asrkit.runtime import graph_options
from asrkit.store._folder import weight_values
from tests import tiny
from tests.runs import write_corpus
from tests.updates import make_updater

SGD = {"name": "sgd", "lr": 0.05, "schedule": "constant", "warmup_steps": 0}
CLIP_NORM = {"lstm_transducer": 10.0, "gru_transducer": 10.0}


def scheduled_model(head):
    """With every draw and schedule that a transducer has, and CTC's options."""
    spec = tiny.spec("causal", head, "ctc")
    spec["transducer"] |= {"pruned_warmup_steps": 4, "predictor_delay_steps": 1, "predictor_fade_steps": 1}
    spec["transducer"] |= {"predictor_drop_share": 0.3, "label_noise": 0.2}
    spec["ctc"] |= {"consistency_weight": 0.2}
    keras.utils.set_random_seed(0)
    return build_model(spec, augment=SpecAugment(time_masks=2))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    texts = [
        "abc d",
        "ea",
        "b",
        "dd a",
        "",
        "cab",
        "e e",
        "bcde",
        "ad",
        "ca b",
        "deab",
        "ac",
        "abcde abcde abc",
    ]
    shards = prepare(write_corpus(tmp_path_factory.mktemp("corpus"), "train", texts))
    return TrainingData(
        [shards], tokenizer=tiny.TOKENIZER, batch_seconds=2.5, speed_factors=(0.9, 1.1), buckets=2
    )


def epoch(data, split):
    with contextlib.closing(data.updates(split)) as updates:
        return [next(updates) for _ in range(data.updates_in_epoch(0))]


@pytest.mark.parametrize("head", CLIP_NORM)
def test_replicas_and_accumulation_learn_what_an_eager_oracle_does(data, head):
    oracle, expected, limit = scheduled_model(head), [], CLIP_NORM[head]
    for update in epoch(data, Split()):
        batch = update.micro_batches[0][0]
        with tf.GradientTape() as tape:
            targets = sum(len(data.text(index)) + 1 for index in update.indices)
            loss = tf.reduce_sum(oracle(batch, training=True)["loss"]) / targets
        gradients, norm = tf.clip_by_global_norm(tape.gradient(loss, oracle.trainable_weights), limit)
        for weight, gradient in zip(oracle.trainable_weights, gradients, strict=True):
            weight.assign_sub(SGD["lr"] * gradient)
        oracle.count_update()
        expected.append((float(loss), float(norm)))
    assert {norm > limit for _, norm in expected} == {True, False}, expected
    assert min(len(update.indices) for update in epoch(data, Split())) == 1

    for replicas, splits in ((1, [1]), (2, [1, 3])):
        settings = {"replicas": replicas, "optimizer": SGD | {"clip_norm": limit}}
        with make_updater(build=lambda: scheduled_model(head), **settings) as updater:
            start = weight_values(updater.model)
            for steps in splits:
                for name, weight in updater.model.named_weights().items():
                    weight.assign(start[name])
                updates = epoch(data, Split(replicas, steps))
                assert max(len(update.micro_batches) for update in updates) == steps
                found = [
                    updater.update(each.micro_batches, step).metrics for step, each in enumerate(updates)
                ]
                np.testing.assert_allclose(
                    [(m["loss"], m["gradient_norm"]) for m in found], expected, rtol=1e-3
                )
                for name, weight in updater.model.named_weights().items():
                    for copy in weight.value.values:
                        np.testing.assert_allclose(
                            copy, oracle.named_weights()[name], atol=2e-5, err_msg=name
                        )


def test_a_zipformer_learns_the_same_from_one_batch_and_from_its_parts(data):
    with make_updater("causal_zipformer", "ctc", replicas=1, optimizer=SGD) as updater:
        start, learned = weight_values(updater.model), []
        for steps in (1, 3):
            for name, weight in updater.model.named_weights().items():
                weight.assign(start[name])
            updates = epoch(data, Split(1, steps))
            assert max(len(update.micro_batches) for update in updates) == steps
            for step, update in enumerate(updates):
                updater.update(update.micro_batches, step)
            learned.append(weight_values(updater.model))
    whole, accumulated = learned
    assert max(np.abs(whole[name] - start[name]).max() for name in start) > 1e-2
    for name in whole:
        np.testing.assert_allclose(accumulated[name], whole[name], atol=2e-5, err_msg=name)


class KerasDropout(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.dropout = keras.layers.Dense(8), keras.layers.Dropout(0.5)

    def call(self, x, lengths, training=None):
        return self.dropout(self.dense(x), training=training), lengths


def users_model():
    keras.utils.set_random_seed(0)
    return SpeechModel(
        frontend=LogMel(mels=16), encoder=KerasDropout(), ctc=CTCHead(vocab_size=8, dropout=0.0)
    )


@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.3}, {"dropout": 0.3, "train": {"xla": True}}, {"build": users_model}],
    ids=["plain", "xla", "keras_dropout"],
)
def test_masks_differ_by_replica_micro_batch_and_step_and_by_nothing_else(options):
    with make_updater("transformer", "ctc", replicas=2, **options) as updater:
        twins = [tiny.batch()] * 2
        first, again, later = (updater.accumulate([twins], Clock(step)).sums for step in (0, 0, 1))
        doubled = updater.accumulate([twins, twins], Clock(0)).sums
    np.testing.assert_array_equal(first, again)
    for other in (first[1], later[0], doubled[0] / 2):
        assert np.abs(first[0] - other).max() > 0.01


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"name": "adamw", "weight_decay": 0.5}, lambda: keras.optimizers.AdamW(0.01, 0.5, 0.9, 0.98, 1e-12)),
        ({"name": "adam"}, lambda: keras.optimizers.Adam(0.01, 0.9, 0.98, 1e-12)),
        ({"name": "sgd", "momentum": 0.8}, lambda: keras.optimizers.SGD(0.01, 0.8)),
    ],
    ids=["adamw", "adam", "momentum"],
)
def test_update_rules_match_keras(settings, reference):
    def build():
        model = users_model()
        model.encoder.layer.dropout.rate = 0.0
        return model

    oracle, optimizer, batch = build(), reference(), tiny.batch()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    settings = settings | {
        "lr": 0.01,
        "schedule": "constant",
        "warmup_steps": 0,
        "clip_norm": None,
        "epsilon": 1e-12,
    }
    history = []
    with make_updater(build=build, optimizer=settings, train={"average_steps": 2}) as updater:
        for step in range(12):
            with tf.GradientTape() as tape:
                loss = oracle.mean_loss(batch, training=True)
            optimizer.apply(tape.gradient(loss, oracle.trainable_weights), oracle.trainable_weights)
            updater.update([[batch]], step)
            history.append(weight_values(oracle)["ctc/output/kernel"])
        for name, value in weight_values(updater.model).items():
            np.testing.assert_allclose(value, weight_values(oracle)[name], atol=2e-4)

        average = 0
        for count, value in enumerate(history, 1):
            average += (value - average) * min(max(5 / count, 1 / 2), 1)
        latest = weight_values(updater.model)
        with updater.finished_weights(Variant(averaged=True)):
            np.testing.assert_allclose(weight_values(updater.model)["ctc/output/kernel"], average, atol=2e-4)
        np.testing.assert_equal(weight_values(updater.model), latest)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [0.1, 1, 0.505, 0.01]),
        ("inverse_root", [0.1, 1, 0.5, 7**-0.5]),
        ("constant", [0.1, 1, 1, 1]),
        ("linear", [0.1, 1, 31 / 61, 1 / 61]),
        ("wsd", [0.1, 1, 1, 1 / 15]),
    ],
)
def test_schedules(schedule, expected):
    settings = OptimizerSettings(lr=1.0, schedule=schedule, warmup_steps=10)
    assert [LearningRate(settings, 70)(Clock(step - 1)) for step in (1, 10, 40, 70)] == pytest.approx(
        expected
    )


def test_float16_lowers_its_loss_scale_and_loses_no_update():
    with make_updater("transformer", "ctc", optimizer=SGD) as updater:
        expected = updater.update([[tiny.batch()]], 0).metrics
    with make_updater("transformer", "ctc", optimizer=SGD, train={"precision": "float16"}) as updater:
        updater.guard = updater.guard._replace(loss_scale=2.0**20)
        outcome = updater.update([[tiny.batch()]], 0)
    assert outcome.applied and 1 < outcome.loss_scale < 2.0**16
    assert outcome.metrics == pytest.approx(expected, rel=0.02)


def test_recomputing_changes_no_gradient():
    sums = []
    for recompute in (False, True):
        with make_updater("transformer", "ctc", dropout=0.2, train={"recompute": recompute}) as updater:
            sums.append(updater.accumulate([[tiny.batch()]], Clock(0)).sums[0])
    np.testing.assert_allclose(*sums, atol=1e-4)


def poisoned(batch, row):
    audio = batch.audio.numpy()
    audio[row, 100] = np.inf
    return batch._replace(audio=tf.constant(audio))


@pytest.mark.parametrize(
    ("asserts", "faults"),
    [
        ("off", {}),
        ("basic", {1: "its audio is not finite"}),
        ("full", {1: "first non-finite in frontend"}),
    ],
)
def test_a_non_finite_update_is_skipped_on_every_replica(asserts, faults):
    with make_updater("transformer", "ctc", replicas=2, asserts=asserts, train={"xla": True}) as updater:
        weights, state = weight_values(updater.model), updater.state()
        outcome = updater.update([[tiny.batch(), poisoned(tiny.batch(), 1)]], 0)
        assert not outcome.applied and outcome.faults == faults
        np.testing.assert_equal(updater.state(), state)
        for name, weight in updater.model.named_weights().items():
            for copy in weight.value.values:
                np.testing.assert_array_equal(copy, weights[name])
        operations = {op.type for op in updater.accumulate_graph(True).graph.get_operations()}
        assert ("IsFinite" in operations) == (asserts != "off") and "Assert" not in operations


@pytest.mark.parametrize(
    ("asserts", "fault"),
    [("basic", "its ctc term is not finite"), ("full", "first non-finite in encoder/lstm_1")],
)
def test_asserts_name_the_term_or_the_rnn_that_went_non_finite(asserts, fault):
    with make_updater("lstm", "ctc", asserts=asserts) as updater:
        kernel = updater.model.named_weights()["encoder/lstm_1/forward/input/kernel"]
        kernel.assign(np.full(kernel.shape, np.nan))
        assert updater.update([[tiny.batch()]], 0).faults[0] == fault


def test_bad_lengths_and_labels_stop_the_update_and_name_their_rows():
    batch = tiny.batch(["ab", "ab", "ab", "ab"])._replace(
        audio_lengths=tf.constant([5000, 12001, 5000, 5000]),
        label_lengths=tf.constant([2, 2, 7, 2]),
        labels=tf.constant([[3, 4, 0, 0, 0, 0]] * 3 + [[3, 8, 0, 0, 0, 0]]),
    )
    with make_updater("transformer", "transformer") as updater:
        outcome = updater.update([[batch]], 0)
    assert outcome.bad_input and not outcome.applied
    assert outcome.faults == {
        1: "its audio length is not within its row",
        2: "its label count is not within its row",
        3: "a label is the blank, or outside the vocabulary of 8",
    }


def test_frozen_weights_stay_and_cost_no_backward_pass_until_they_thaw():
    finetune = {"freeze": ["encoder"], "freeze_steps": 1, "lr_multipliers": {"*": 0.5, "ctc/output/bias": 2}}
    optimizer = {"name": "adam", "lr": 0.01, "schedule": "constant", "warmup_steps": 0}
    with make_updater("transformer", "ctc", finetune=finetune, optimizer=optimizer) as updater:
        values = [weight_values(updater.model)]
        for step in range(2):
            updater.update([[tiny.batch()]], step)
            values.append(weight_values(updater.model))
        graphs = [updater.accumulate_graph(thawed).graph for thawed in (False, True)]
    assert [any("Backprop" in op.type for op in graph.get_operations()) for graph in graphs] == [False, True]

    def moved(name, step):
        return np.abs(values[step + 1][name] - values[step][name]).max()

    # Adam's first step is the learning rate itself, for a weight that has just thawed too.
    assert [moved("ctc/output/bias", 0), moved("ctc/output/kernel", 0)] == pytest.approx(
        [0.02, 0.005], rel=1e-3
    )
    assert [moved("encoder/norm/bias", step) for step in (0, 1)] == pytest.approx([0, 0.005], rel=1e-3)


def test_lora_changes_only_its_targets_by_its_rank_and_merges_into_the_same_function():
    optimizer = {"lr": 0.01, "schedule": "constant", "warmup_steps": 0}
    with make_updater("transformer", "ctc", finetune={"lora": {"rank": 2}}, optimizer=optimizer) as updater:
        before, batch = weight_values(updater.model), tiny.batch()
        losses = [updater.update([[batch]], step).metrics["loss"] for step in range(4)]
        np.testing.assert_equal(weight_values(updater.model), before)
        with updater.finished_weights():
            merged, merged_loss = weight_values(updater.model), float(updater.model.mean_loss(batch))
        assert updater.update([[batch]], 4).metrics["loss"] == pytest.approx(merged_loss, rel=1e-5)
    assert merged_loss < losses[0]
    ranks = {
        n: np.linalg.matrix_rank(merged[n] - v, 1e-5) for n, v in before.items() if (merged[n] != v).any()
    }
    assert ranks == {f"encoder/block_0/attention/{name}/kernel": 2 for name in ("input", "output")}


def test_muon_steps_along_the_gradients_singular_vectors_and_leaves_the_rest_to_adam():
    optimizer = {"name": "muon", "lr": 0.01, "schedule": "constant", "warmup_steps": 0, "weight_decay": 0}
    oracle, name = tiny.model("transformer", "ctc"), "encoder/block_0/feed_forward/contract/kernel"
    with tf.GradientTape() as tape:
        loss = oracle.mean_loss(tiny.batch(), training=True)
    left, values, right = np.linalg.svd(
        tape.gradient(loss, oracle.named_weights()[name]), full_matrices=False
    )
    with make_updater("transformer", "ctc", optimizer=optimizer) as updater:
        updater.update([[tiny.batch()]], 0)
    steps = {key: value - weight_values(updater.model)[key] for key, value in weight_values(oracle).items()}
    in_basis = left.T @ steps[name] @ right.T / (0.01 * 0.2 * 64**0.5)
    np.testing.assert_allclose(in_basis, np.diag(np.diag(in_basis)), atol=0.01)
    np.testing.assert_allclose(np.diag(in_basis)[values > 0.01 * values[0]], 0.95, atol=0.3)
    np.testing.assert_allclose(np.abs(steps["ctc/output/bias"]), 0.01, rtol=1e-3)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(24, 24), (24, 48), (96, 24)])
@pytest.mark.parametrize("spread", [10, 1e5])
def test_muon_maps_each_singular_value_through_its_polynomial_five_times(target, shape, spread):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    values = np.geomspace(1, 1 / spread, min(shape))
    gradient = tf.constant((left * values @ right)[None], tf.float32)
    rule = make_rule(OptimizerSettings(name="muon")).matrix_rule
    with graph_options(target=target):
        found, _ = rule.direction(gradient, {"mean": 0 * gradient}, weights=None, count=1, names=["kernel"])

    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(found / (0.2 * max(shape) ** 0.5), (left * values @ right)[None], atol=2e-5)
