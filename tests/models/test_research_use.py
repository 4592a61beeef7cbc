import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit.errors import ModelError
from asrkit.layers import SpecAugment
from asrkit.losses import ctc_loss, rnnt_loss
from asrkit.models import CTCHead, SpeechModel, build_model
from tests import tiny
from tests.runs import TEXTS, run, write_config, write_corpus

USERS_CODE = """
import keras

class Pooled(keras.layers.Layer):
    def __init__(self, dim):
        super().__init__()
        self.dense = keras.layers.Dense(dim, activation="relu")
        self.dropout = keras.layers.Dropout(0.1)

    def call(self, features, lengths, training=None):
        return self.dropout(self.dense(features[:, ::2]), training=training), (lengths + 1) // 2

class Forgetful(keras.layers.Layer):
    def call(self, features, lengths):
        return features[:, ::2], lengths
"""


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    (tmp_path / "my_encoders.py").write_text(USERS_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_encoders", None)


def test_fit_and_evaluate_take_the_one_call_dataset(tmp_path):
    model = tiny.model("transformer", "stateless_transducer", "ctc", augment=SpecAugment())
    corpus = write_corpus(tmp_path, "train", TEXTS)
    dataset = asrkit.data.dataset(corpus, tokenizer=tiny.TOKENIZER, batch_seconds=3, buckets=1)
    model.compile(keras.optimizers.Adam(5e-3))
    losses = model.fit(dataset, epochs=6, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < 0.6 * losses[0]
    batches = list(dataset)
    assert model.named_weights()["transducer/updates"].numpy() == 6 * len(batches)
    assert model.evaluate(dataset.take(1), verbose=0) == pytest.approx(
        float(model.mean_loss(batches[0])), rel=1e-4
    )


def test_training_with_no_seed_draws_fresh_masks_even_in_a_graph():
    model, batch = tiny.model("transformer", "transformer", dropout=0.3), tiny.batch()
    loss = tf.function(lambda seed=None: model(batch, training=True, seed=seed)["loss"])
    assert (loss() != loss()).numpy().all()
    np.testing.assert_array_equal(loss(tf.constant(7)), loss(tf.constant(7)))


def test_a_users_encoder_trains_by_import_path_and_loads_only_when_trusted(tmp_path, users_module):
    encoder = {"type": "custom", "path": "my_encoders:Pooled", "options": {"dim": 12}}
    trained = run(write_config(tmp_path, model={"encoder": encoder, "ctc": {}})).model
    with pytest.raises(ModelError, match=r"names the class my_encoders:Pooled.*--trust-code"):
        asrkit.load(tmp_path / "run")
    loaded, _ = asrkit.store.load_model(tmp_path / "run" / "checkpoints" / "step-00000004", trust_code=True)
    np.testing.assert_array_equal(loaded(tiny.batch())["loss"], trained(tiny.batch())["loss"])


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("my_encoders:Missing", {}, "cannot be imported"),
        ("my_encoders:keras", {}, "is not a subclass of keras.layers.Layer"),
        ("my_encoders:Pooled", {"width": 3}, "does not take the options"),
        ("my_encoders:Forgetful", {}, "turned 128 frames into 64, but reported a length of 128"),
    ],
)
def test_a_faulty_encoder_is_named(users_module, path, options, message):
    with pytest.raises(ModelError, match=message):
        build_model(
            tiny.spec("lstm", "ctc") | {"encoder": {"type": "custom", "path": path, "options": options}}
        )


def test_a_model_needs_a_head():
    with pytest.raises(ValueError, match="at least one head"):
        SpeechModel(encoder=asrkit.encoders.TransformerEncoder(dim=8, layers=1))


def test_the_transducer_trains_on_the_logits_that_its_steps_give():
    model, batch = tiny.model("transformer", "gru_transducer"), tiny.batch()
    head, (encoded, frames) = model.transducer, model.encode(batch.audio, batch.audio_lengths)
    logits = head.join(
        head.project(encoded)[:, :, None], head.predict_all(batch.labels, batch.label_lengths)[:, None]
    )
    expected = rnnt_loss(logits, batch.labels, frames, batch.label_lengths)
    np.testing.assert_allclose(model(batch)["loss"], expected, rtol=1e-4)


def test_the_pruned_warm_up_and_the_predictor_follow_the_count_of_updates():
    spec = tiny.spec("transformer", "stateless_transducer")
    spec["transducer"] |= {"pruned_warmup_steps": 2, "predictor_delay_steps": 1, "predictor_fade_steps": 1}
    model, batch, strengths = build_model(spec), tiny.batch(), []
    for simple, pruned in [(1, 0.1), (0.75, 0.55), (0.5, 1), (0.5, 1)]:
        terms = model(batch)
        expected = simple * terms["transducer_simple"] + pruned * terms["transducer_pruned"]
        np.testing.assert_allclose(terms["loss"], expected, rtol=1e-5)
        strengths.append(float(tf.norm(model.transducer.predict_all(batch.labels, batch.label_lengths))))
        model.count_update()
    assert np.divide(strengths, strengths[-1]) == pytest.approx([0, 0.5, 1, 1])


def test_label_smoothing_matches_keras():
    model, batch = tiny.model("transformer", "transformer"), tiny.batch(["abc"], labels=3)
    logits = model.attention.logits(*model.encode(batch.audio, batch.audio_lengths), batch.labels)
    targets = np.eye(8)[[[*tiny.TOKENIZER.encode("abc"), tiny.TOKENIZER.end]]]
    expected = keras.losses.categorical_crossentropy(targets, logits, from_logits=True, label_smoothing=0.1)
    assert float(model(batch)["loss"][0]) == pytest.approx(float(tf.reduce_sum(expected)), rel=1e-5)


def test_heads_and_intermediate_ctc_combine_by_their_weights():
    spec = tiny.spec("conformer", "transformer", "ctc")
    spec["ctc"] |= {"intermediate_layers": [0], "intermediate_weight": 0.25, "loss_weight": 0.3}
    model, batch = build_model(spec), tiny.batch()
    layers = model.encoder.hidden_states(*model.frontend(batch.audio, batch.audio_lengths))
    inner, final = (ctc_loss(model.ctc.logits(x), batch.labels, n, batch.label_lengths) for x, n in layers)
    terms = model(batch)
    np.testing.assert_allclose(
        terms["loss"], terms["attention"] + 0.3 * (0.25 * inner + 0.75 * final), rtol=1e-4
    )


def test_an_intermediate_layer_that_the_encoder_lacks_is_named():
    spec = tiny.spec("conformer", "ctc")
    spec["ctc"] |= {"intermediate_layers": [1]}
    with pytest.raises(ModelError, match=r"intermediate_layers is \[1\], but .* are \[0\]"):
        build_model(spec)


def test_consistency_is_the_divergence_between_two_views():
    head = CTCHead(vocab_size=5, consistency_weight=0.2, dropout=0.0)
    views = tf.random.stateless_normal([2, 4, 6], [1, 2])
    terms = head(views, tf.constant([3, 3]), tf.constant([[1], [1]]), tf.constant([1, 1]), paired=True)
    first, second = tf.nn.softmax(head.logits(views[:, :3]))
    expected = [
        tf.reduce_sum(keras.losses.kl_divergence(*pair)) for pair in ((second, first), (first, second))
    ]
    np.testing.assert_allclose(terms["ctc_consistency"], expected, rtol=1e-4)
    np.testing.assert_allclose(terms["ctc"], terms["ctc_final"] + 0.2 * terms["ctc_consistency"], rtol=1e-5)
