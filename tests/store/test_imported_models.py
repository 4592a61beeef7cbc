"""Whisper, wav2vec 2.0 and Parakeet keep the promises that asrkit's own models do."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.inference import Request, Search
from asrkit.inference._model_backend import ModelBackend
from asrkit.models import build_model
from asrkit.pretrained.whisper._backend import WhisperBackend
from asrkit.runtime._compilation import graph_options
from asrkit.runtime._placement import audit, can_audit
from asrkit.store import load_model, save_model
from asrkit.store._loading import read_model
from tests import tiny
from tests.runs import logged
from tests.store.checkpoints import CONTROLS, wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet
from tests.updates import make_updater

KINDS = {
    "whisper": (whisper(), {}),
    "short_whisper": (whisper(multilingual=False, decoder_layers=1), {"short_context": True}),
    "wav2vec2_base": (wav2vec2(), {}),
    "wav2vec2_large": (wav2vec2(large=True), {}),
    "parakeet_ctc": (parakeet("ctc"), {}),
    "parakeet_tdt": (parakeet("tdt"), {}),
}
TEXTS = "abc d", "ea", ""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return {
        name: load_model(write(tmp_path_factory.mktemp(name), files), **options)
        for name, (files, options) in KINDS.items()
    }


def loss_and_gradients(model, batch, training=False):
    variables = [weight.value for weight in model.trainable_weights]
    with tf.GradientTape() as tape:
        loss = model(batch, training=training)["loss"]
    return loss, tape.gradient(loss, variables)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "parakeet_tdt"])  # See test_every_family.
def test_padding_and_batch_mates_change_neither_losses_nor_gradients(loaded, kind):
    model, _ = loaded[kind]
    # The padding runs past both Whisper's second of audio and its 16 positions.
    loss, gradients = loss_and_gradients(
        model, tiny.batch(TEXTS, rows=4, samples=17000, labels=20, garbage=True)
    )
    alone = [
        loss_and_gradients(model, tiny.batch([text], samples=len(tiny.speech(text, len(text))), labels=5))
        for text in TEXTS
    ]
    np.testing.assert_allclose(loss, [*(x[0] for x, _ in alone), 0], rtol=1e-4)
    for gradient, *parts in zip(gradients, *(x for _, x in alone), strict=True):
        assert isinstance(gradient, tf.Tensor) and np.abs(gradient).max() > 0
        np.testing.assert_allclose(gradient, sum(parts), atol=2e-3 * np.abs(gradient).max())


@pytest.mark.parametrize("kind", ["short_whisper", "wav2vec2_base"])
def test_rows_encoded_side_by_side_equal_the_batch(loaded, kind):
    batch = tiny.batch(TEXTS, garbage=True)
    expected, frames = loaded[kind][0].encode(batch.audio, batch.audio_lengths)
    inputs = np.asarray(batch.audio), np.asarray(batch.audio_lengths)
    found, counts = ModelBackend(loaded[kind][0])._encode_batch(*inputs)
    np.testing.assert_array_equal(counts, frames)
    for row, count in enumerate(frames):
        np.testing.assert_allclose(found[row, :count], expected[row, :count], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_frame_counts_are_known_beforehand(loaded, kind):
    model, _ = loaded[kind]
    lengths = np.array([0, 1, 164, 165, 320, 321, 15999, 16000], np.int32)
    encoded, frames = model.encode(np.ones([len(lengths), 16000]), lengths)
    np.testing.assert_array_equal(frames, model.output_lengths(lengths))
    assert frames[0] == 0 and encoded.shape[1] == frames[-1]
    assert np.isfinite(model.encode(np.zeros([1, 0]), [0])[0]).all()


@pytest.mark.skipif(not can_audit(), reason="needs a build of TensorFlow with CUDA")
@pytest.mark.parametrize("kind", ["whisper", "wav2vec2_base", "parakeet_tdt"])
def test_every_op_of_training_has_a_gpu_kernel(loaded, kind):
    step = tf.function(lambda batch: loss_and_gradients(loaded[kind][0], batch, True), autograph=False)
    shapes = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), tiny.batch())
    with graph_options(xla=False, target="gpu"):
        assert audit(step.get_concrete_function(shapes)) == []
    with (
        make_updater(build=lambda: loaded[kind][0], target="gpu", train={"xla": True}) as updater,
        logged() as obstacles,  # To merging the ops between its blocks.
    ):
        assert audit(updater.accumulate_graph(True)) == [] and obstacles == []


def test_whispers_greedy_search_finds_the_same_on_the_device_as_from_the_host(loaded):
    model, tokenizer = loaded["short_whisper"]
    requests, found = [Request(tiny.speech(text, len(text))) for text in ("abc d", "ea", "b")], {}
    for target in "cpu", "gpu":
        with graph_options(target=target):
            backend = WhisperBackend(model, tokenizer, "attention", None)
            found[target] = backend.read(requests, Search(timestamps="none"), None)
    assert "_run" in vars(backend._search._steps)
    assert not can_audit() or audit(backend._search._steps._run) == []
    assert any(len(each.best[0].ids) > 1 for each in found["cpu"])
    for expected, heard in zip(*found.values(), strict=True):
        assert (heard.best[0].ids, heard.notes) == (expected.best[0].ids, expected.notes)
        assert heard.best[0].log_probs == pytest.approx(expected.best[0].log_probs, abs=1e-3)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2_large", "parakeet_ctc"])
def test_a_saved_model_computes_the_same(loaded, kind, tmp_path):
    model, tokenizer = loaded[kind]
    save_model(model, tokenizer, tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for again in load_model(tmp_path / "folder")[0], keras.saving.load_model(tmp_path / "model.keras"):
        np.testing.assert_array_equal(again(tiny.batch())["loss"], model(tiny.batch())["loss"])


@pytest.mark.parametrize("kind", ["whisper", "short_whisper"])
def test_steps_give_the_logits_of_training_but_for_suppressed_tokens(loaded, kind):
    model, tokenizer = loaded[kind]
    batch = tiny.batch(TEXTS, labels=5)
    encoded = model.encode(batch.audio, batch.audio_lengths)
    expected = model.attention.logits(*encoded, batch.labels).numpy()
    expected[:, :, [3, 4]] = expected[:, 0, [5, tokenizer.end]] = -1e9
    memory, state = model.attention.begin(*encoded)
    for position, labels in enumerate([tf.fill([3], tokenizer.start), *tf.unstack(batch.labels, axis=1)]):
        logits, state = model.attention.step(labels, memory, state)
        np.testing.assert_allclose(logits, expected[:, position], atol=1e-4, rtol=1e-6)


def test_each_utterance_gets_the_language_that_follows_start(tmp_path):
    folder, languages = write(tmp_path, whisper()), ["en", "de", "haw"]
    detecting, _ = load_model(folder)
    unprompted = build_model(
        {
            k: part | {"prompt": None} if k == "attention" else part
            for k, part in read_model(folder).spec.items()
        }
    )
    unprompted.set_weights(detecting.get_weights())
    encoded = 3 * tf.random.stateless_normal([8, 1, 16], [0, 0]), tf.ones([8], tf.int32)
    labels = tf.ones([8, 2], tf.int32)
    after_start = unprompted.attention.logits(*encoded, labels).numpy()[:, 0]
    likeliest = after_start[:, [CONTROLS[code] for code in languages]].argmax(1)
    assert len({*likeliest}) > 1
    told = np.stack([load_model(folder, language=x)[0].attention.logits(*encoded, labels) for x in languages])
    np.testing.assert_allclose(
        detecting.attention.logits(*encoded, labels), told[likeliest, range(8)], atol=1e-5
    )


def test_what_whisper_has_no_positions_for_is_left_out_and_never_cut(loaded):
    model, _ = loaded["whisper"]
    samples, labels = np.array([16000, 16001, 8000]), np.array([12, 1, 13])
    rules = model.length_rule(samples, labels, 0 * labels, samples)
    reasons = [[reason for rows, reason, _ in rules if rows[row]] for row in range(3)]
    assert reasons[0] == [] and "limit of 1 s" in reasons[1][0] and "than the 12" in reasons[2][0]
    assert model.attention.max_labels(tf.constant([50, 0])).numpy().tolist() == [12, 0]
    features, _ = model.frontend(tf.ones([3, 16001]), samples)
    assert np.isnan(features).any((1, 2)).tolist() == [False, True, False]
