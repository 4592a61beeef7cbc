"""A user's objective, update rule, schedule, front end, callback and model, in whole runs and in updates."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit import layers
from asrkit.config import load_config
from asrkit.encoders import Encoder
from asrkit.errors import ConfigError, ModelError, RunError
from asrkit.models import CTCHead, Head, SpeechModel, build_model
from asrkit.store import load_model, weight_values
from asrkit.training import Callback, Objective, Schedule, UpdateRule, train
from tests import tiny
from tests.runs import logged, newest_checkpoint, read_lines, run, stored_weights, write_config
from tests.updates import make_updater

SGD = {"name": "sgd", "lr": 0.1, "schedule": "constant", "warmup_steps": 0, "clip_norm": None}


class Lion(UpdateRule):
    slots, decoupled_decay = ("momentum",), True

    def __init__(self, betas):
        self.betas = betas

    def direction(self, gradient, slots, **_):
        first, second = (beta * slots["momentum"] + (1 - beta) * gradient for beta in self.betas)
        return tf.sign(first), {"momentum": second}


class Halving(Schedule):
    def __init__(self, every):
        self.every = every

    def after_warmup(self, step, warmup_steps, total_steps):
        return 0.5 ** (step // self.every)


class Energy(Objective):
    """Adds a term with a weight of its own, in a plain Keras layer."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.probe = keras.layers.Dense(1)

    def extra_terms(self, model, encoding):
        x, lengths = encoding.hidden_states[0]
        return {"energy": tf.reduce_sum(layers.zero_padding(tf.square(self.probe(x)), lengths), [1, 2])}


class Frames(layers.Frontend):
    sample_rate, hop, feature_dim = 8000, 80, 12

    def build(self, input_shape):
        self.add_dense("filters", self.hop, self.feature_dim)

    def call(self, audio, lengths):
        frames = tf.signal.frame(layers.zero_padding(audio, lengths), self.hop, self.hop, pad_end=True)
        return tf.abs(layers.dense(self.params()["filters"], frames)), self.output_lengths(lengths)


class Recorder(Callback):
    lines = None

    def __init__(self, key):
        self.key, Recorder.lines = key, []

    def on_log(self, run, metrics):
        if self.key in metrics:
            self.lines.append(metrics[self.key])


class Regularised(Encoder):
    def __init__(self, added="rows", **kwargs):
        super().__init__(**kwargs)
        self.output_dim, self.added = 8, added
        self.dense = keras.layers.Dense(8, kernel_regularizer=keras.regularizers.L2(0.5))

    def hidden_states(self, x, lengths, seed=None):
        x = self.dense(x)
        if self.added == "rows":
            self.add_loss(0.01 * tf.reduce_sum(layers.zero_padding(tf.square(x), lengths), [1, 2]))
        elif self.added == "batch":
            self.add_loss(tf.reduce_mean(tf.square(x)))
        yield x, lengths


def regularised(vocab_size=8, added="rows"):
    keras.utils.set_random_seed(0)
    frontend = layers.LogMel(mels=16, normalization="utterance")
    return SpeechModel(
        frontend=frontend, encoder=Regularised(added), ctc=CTCHead(vocab_size=vocab_size, dropout=0.0)
    )


def test_classes_named_in_a_config_train_resume_and_load(tmp_path):
    config = write_config(
        tmp_path,
        model={
            "frontend": {"type": "custom", "path": f"{__name__}:Frames"},
            "encoder": tiny.ENCODERS["transformer"],
            "ctc": {},
        },
        optimizer={"name": f"{__name__}:Lion", "lr": 0.01, "warmup_steps": 0}
        | {"schedule": f"{__name__}:Halving", "schedule_options": {"every": 2}},
        objective=f"{__name__}:Energy",
        callbacks=[{"path": f"{__name__}:Recorder", "options": {"key": "lr"}}],
    )
    whole = run(config)
    assert Recorder.lines == [0.01, 0.005, 0.005, 0.0025]
    line = read_lines(tmp_path / "run" / "metrics.jsonl")[0]
    assert line["energy"] > 0 and line["loss"] == pytest.approx(line["ctc"] + line["energy"], rel=1e-5)

    shutil.rmtree(newest_checkpoint(tmp_path / "run"))
    np.testing.assert_equal(weight_values(run(config).model), weight_values(whole.model))
    loaded, _ = load_model(newest_checkpoint(tmp_path / "run"), trust_code=True)
    assert loaded.sample_rate == 8000
    np.testing.assert_equal(weight_values(loaded), weight_values(whole.model))
    with pytest.raises(RunError, match=r"(?s)different run.*objective"):
        run(config, "objective=null")


def test_a_users_update_rule_matches_the_same_rule_in_keras():
    oracle, reference, batch = regularised(), keras.optimizers.Lion(0.01, 0.9, 0.98), tiny.batch()
    with make_updater(build=regularised, optimizer=SGD | {"name": f"{__name__}:Lion", "lr": 0.01}) as updater:
        for step in range(3):
            with tf.GradientTape() as tape:
                loss = oracle.mean_loss(batch, training=True)
            reference.apply(tape.gradient(loss, oracle.trainable_weights), oracle.trainable_weights)
            updater.update([[batch]], step)
    for name, value in weight_values(oracle).items():
        np.testing.assert_allclose(weight_values(updater.model)[name], value, atol=1e-6)


def test_regularisers_and_added_losses_are_learned_alike_in_fit_and_on_any_split():
    texts, oracle = ["abc d", "ea", "b"], regularised()
    batch, dense = tiny.batch(texts), oracle.encoder.dense
    with tf.GradientTape() as tape:
        features, frames = oracle.frontend(batch.audio, batch.audio_lengths)
        x = layers.zero_padding(features @ dense.kernel + dense.bias, frames)
        ctc = tf.reduce_sum(oracle.ctc(x, frames, batch.labels, batch.label_lengths)["ctc"])
        loss = (ctc + 0.01 * tf.reduce_sum(x**2)) / (8 + 3) + 0.5 * tf.reduce_sum(dense.kernel**2)
    expected = dense.kernel - 0.1 * tape.gradient(loss, dense.kernel)

    fitted = regularised()
    fitted.compile(keras.optimizers.SGD(0.1))
    history = fitted.fit(tf.data.Dataset.from_tensors(batch), verbose=0, shuffle=False).history
    assert history["loss"] == pytest.approx([float(loss)], rel=1e-4)
    np.testing.assert_allclose(fitted.encoder.dense.kernel, expected, atol=1e-4)

    first, second, third, filler = (tiny.batch(texts[i : i + 1], rows=1, garbage=True) for i in range(4))
    for micro_batches in [[batch]], [[first, second], [third, filler]]:
        with make_updater(build=regularised, replicas=len(micro_batches[0]), optimizer=SGD) as updater:
            metrics = updater.update(micro_batches, 0).metrics
        assert metrics["loss"] == pytest.approx(float(loss), rel=1e-4)
        assert metrics["added"] == pytest.approx(float(loss - ctc / 11), rel=1e-4)
        np.testing.assert_allclose(updater.model.encoder.dense.kernel.numpy(), expected, atol=1e-4)


def test_a_loss_over_a_whole_batch_does_not_depend_on_the_devices_either(tmp_path):
    config, models = write_config(tmp_path, optimizer=SGD), []
    for devices in "cpu", "cpu:2":
        settings = f"devices={devices}", f"run_dir={tmp_path / devices}", "data.dev=[]"
        with logged() as messages:
            models.append(train(config, settings, model=lambda t: regularised(t.vocab_size, "batch")).model)
        assert "each utterance is run alone" in "\n".join(messages)
    for name, value in weight_values(models[0]).items():
        np.testing.assert_allclose(weight_values(models[1])[name], value, atol=1e-4)


def test_a_model_from_python_is_trained_where_it_is_and_resumes(tmp_path):
    config, model = write_config(tmp_path), tiny.model("transformer", "ctc", dropout=0.1)
    before, options = weight_values(model), {"overrides": ["devices=cpu:2"], "tokenizer": tiny.TOKENIZER}
    assert train(config, model=model, **options).model is model
    assert not np.array_equal(weight_values(model)["ctc/output/bias"], before["ctc/output/bias"])
    np.testing.assert_equal(stored_weights(newest_checkpoint(tmp_path / "run")), weight_values(model))

    shutil.rmtree(newest_checkpoint(tmp_path / "run"))
    with pytest.raises(RunError, match=r"(?s)different run.*model\.encoder\.dropout: 0\.1 -> 0\.0"):
        train(config, model=tiny.model("transformer", "ctc"), **options)
    with pytest.raises(RunError, match=r"python\.model: given in Python -> None"):
        train(config)
    resumed = train(config, model=tiny.model("transformer", "ctc", dropout=0.1, seed=5), **options)
    np.testing.assert_equal(weight_values(resumed.model), weight_values(model))


class Averaging(Head):
    def call(self, encoded, lengths, labels, label_lengths):
        return tf.reduce_mean(encoded)


class Miscounting(Encoder):
    output_dim, stride = 16, 3

    def call(self, x, lengths):
        return x[:, ::2], (lengths + 1) // 2


@pytest.mark.parametrize(
    ("place", "name", "options", "message"),
    [
        (
            "mine",
            "Averaging",
            {"vocab_size": 8},
            r"'mine' has the shape \(\)\. Give one value for each utterance",
        ),
        ("mine", "Lion", {}, "is not a subclass of asrkit.models.Head"),
        ("loss", "Averaging", {"vocab_size": 8}, "cannot be named 'loss'"),
        ("encoder", "Miscounting", {}, "Correct its stride, or override output_lengths"),
    ],
)
def test_a_faulty_part_is_named_when_the_model_is_built(place, name, options, message):
    part = {"type": "custom", "path": f"{__name__}:{name}", "options": options, "native": True}
    with pytest.raises(ModelError, match=message):
        build_model(tiny.spec("transformer", "ctc") | {place: part})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (f"optimizer.name={__name__}:Halving", "is not a subclass of asrkit.training.UpdateRule"),
        ("optimizer.options.beta=3", "does not take the options"),
        ("objective=absent_module:Loss", "The objective absent_module:Loss cannot be imported"),
        (f"callbacks=[{__name__}:Recorder]", "missing a required argument: 'key'"),
        ("callbacks=[wand]", "Did you mean wandb"),
    ],
)
def test_a_faulty_class_in_a_config_is_named(tmp_path, override, message):
    with pytest.raises(ConfigError, match=message):
        run(write_config(tmp_path), override)


def test_hidden_states_end_in_the_encoders_output_and_hold_no_padding():
    model, batch = tiny.model("conformer", "ctc"), tiny.batch(garbage=True)
    (first, lengths), (last, _) = model.hidden_states(batch.audio, batch.audio_lengths)
    np.testing.assert_array_equal(last, model.encode(batch.audio, batch.audio_lengths)[0])
    assert not first[1, lengths[1] :].numpy().any() and np.abs(first - last).max() > 0.1


def test_overrides_alone_make_a_config_and_epochs_replace_the_default_steps():
    config = load_config(
        None, ["data.train=quickstart:train", "train.max_epochs=2", "train.keep_checkpoints=1"]
    )
    assert (config.run_dir.name, config.train.max_steps, config.train.keep_checkpoints) == (
        "default",
        None,
        1,
    )
    with pytest.raises(ConfigError, match="would never end"):
        load_config("quickstart", ["train.max_steps=null"])


def test_a_run_of_epochs_ends_with_its_last_and_so_does_its_schedule(tmp_path):
    settings = (
        "train.max_steps=null",
        "train.max_epochs=2",
        "optimizer.schedule=linear",
        "train.keep_checkpoints=1",
    )
    steps = run(write_config(tmp_path), *settings, "data.dev=[]").step
    lines = read_lines(tmp_path / "run" / "metrics.jsonl")
    assert lines[-1]["epoch"] == 1 and lines[-1]["lr"] == pytest.approx(0.01 / steps)
    (checkpoint,) = (tmp_path / "run" / "checkpoints").iterdir()
    assert '"epoch": 2,\n    "update_in_epoch": 0' in (checkpoint / "checkpoint.json").read_text()
