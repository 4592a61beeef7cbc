"""The harness that every encoder and every head passes. Each appears in at least one pairing."""

import contextlib
import functools
import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.decoding import searches_for, unpack
from asrkit.inference import Recognizer
from asrkit.layers import Clock, clock_at
from asrkit.runtime import graph_options
from asrkit.runtime._placement import audit, can_audit
from asrkit.store import load_model, save_model
from asrkit.store._folder import weight_values
from tests import tiny
from tests.runs import logged
from tests.updates import make_updater

TEXTS = ("abc d", "ea", "")
PAIRINGS = [
    ("conformer", "lstm_transducer"),
    ("causal", "stateless_transducer"),
    ("fastconformer", "tdt"),
    ("zipformer", "ctc"),
    ("causal_zipformer", "ctc"),
    ("lstm", "gru_transducer"),
    ("bigru", "las"),
    ("deepspeech", "gru_las"),
    ("transformer", "transformer"),
    ("transformer", "ctc"),
]
pytestmark = pytest.mark.parametrize("pairing", PAIRINGS, ids="+".join)


@functools.cache
def shared_model(pairing):
    return tiny.model(*pairing)


def loss_and_gradients(model, batch):
    with clock_at(Clock(tf.constant(0.0))), tf.GradientTape() as tape:
        losses = model(batch, training=True)["loss"]
    gradients = tape.gradient(losses, model.trainable_weights)
    return losses.numpy(), [np.asarray(tf.convert_to_tensor(gradient)) for gradient in gradients]


@functools.cache
def among_garbage(pairing):
    return loss_and_gradients(shared_model(pairing), tiny.batch(TEXTS, rows=4, garbage=True))


def test_an_utterance_alone_equals_the_same_among_others_and_garbage(pairing):
    model = shared_model(pairing)
    padded = tiny.batch(TEXTS, rows=4, garbage=True)
    together, gradients = among_garbage(pairing)
    encoded, frames = model.encode(padded.audio, padded.audio_lengths)
    summed = [0] * len(gradients)
    for row, text in enumerate(TEXTS):
        alone = tiny.batch([text], samples=int(padded.audio_lengths[row]), labels=max(len(text), 1))
        loss, own = loss_and_gradients(model, alone)
        summed = [a + b for a, b in zip(summed, own, strict=True)]
        np.testing.assert_allclose(together[row], loss[0], rtol=1e-4)
        (expected,), (length,) = model.encode(alone.audio, alone.audio_lengths)
        assert len(expected) == max(length, 1)
        np.testing.assert_allclose(encoded[row, : frames[row]], expected[:length], atol=1e-4)
    assert together[3] == 0
    for weight, batched, separate in zip(model.trainable_weights, gradients, summed, strict=True):
        assert np.abs(batched).max() > 0, f"{weight.path} gets no gradient"
        np.testing.assert_allclose(batched, separate, atol=1e-3 * np.abs(separate).max() + 1e-5)


def test_two_replicas_under_xla_learn_what_one_eager_batch_does(pairing):
    _, gradients = among_garbage(pairing)
    targets = sum(len(text) + 1 for text in TEXTS)
    optimizer = {"name": "sgd", "lr": 0.1, "schedule": "constant", "warmup_steps": 0, "clip_norm": None}
    with make_updater(*pairing, replicas=2, optimizer=optimizer, train={"xla": True}) as updater:
        updater.update(
            [[tiny.batch(TEXTS[:2], garbage=True), tiny.batch(TEXTS[2:], rows=2, garbage=True)]], 0
        )
    weights = zip(updater.model.trainable_weights, shared_model(pairing).trainable_weights, strict=True)
    for (after, before), gradient in zip(weights, gradients, strict=True):
        step = 0.1 * gradient / targets
        np.testing.assert_allclose(
            before.numpy() - after.numpy(), step, atol=1e-3 * np.abs(step).max() + 1e-6
        )


def test_a_model_folder_and_a_keras_file_hold_the_whole_model(pairing, tmp_path):
    model, batch = shared_model(pairing), tiny.batch(TEXTS[:1])
    save_model(model, tiny.TOKENIZER, tmp_path / "model")
    model.save(tmp_path / "model.keras")
    expected = model(batch)["loss"]
    for loaded in (load_model(tmp_path / "model")[0], keras.saving.load_model(tmp_path / "model.keras")):
        assert len(loaded.named_weights()) == len(model.weights)
        np.testing.assert_equal(weight_values(loaded), weight_values(model))
        np.testing.assert_array_equal(loaded(batch)["loss"], expected)


def test_steps_give_what_the_whole_sequence_does(pairing):
    model, batch = shared_model(pairing), tiny.batch(("abc d", "eabba"), labels=5)
    encoded, frames = model.encode(batch.audio, batch.audio_lengths)
    labels, outputs = [tf.zeros([2], tf.int32), *tf.unstack(batch.labels, axis=1)], []
    if head := model.transducer:
        whole, state = head.predict_all(batch.labels, batch.label_lengths), head.initial_state(2)
        for label in labels:
            output, state = head.predict(label, state)
            outputs.append(output)
    elif head := model.attention:
        whole, (memory, state) = head.logits(encoded, frames, batch.labels), head.begin(encoded, frames)
        for label in labels:
            output, state = head.step(label, memory, state)
            outputs.append(output)
    else:
        # A CTC head steps through frames, and its search carries the last label from each to the next.
        searches, expected = searches_for(model.ctc), []
        state, heard = searches.first_state(2), [[], []]
        for frame in range(encoded.shape[1]):
            found, state = searches.step(
                encoded[:, frame : frame + 1], tf.cast(frame < frames, tf.int32), state
            )
            for row, decoded in enumerate(unpack(found)):
                heard[row] += decoded.ids
        weights = weight_values(model)
        for row, length in zip(encoded.numpy(), frames, strict=True):
            best = (row[:length] @ weights["ctc/output/kernel"] + weights["ctc/output/bias"]).argmax(1)
            expected.append([label for label, _ in itertools.groupby(best) if label != model.ctc.blank])
        assert heard == expected and all(expected)
        return
    np.testing.assert_allclose(tf.stack(outputs, 1), whole, atol=1e-4)


def test_bfloat16_stays_close_to_float32_and_keeps_float32_weights(pairing):
    narrow, batch = tiny.model(*pairing, precision="bfloat16"), tiny.batch(TEXTS[:2])
    with graph_options(xla=None if "lstm_transducer" in pairing else False):  # One loss is compiled.
        losses, gradients = loss_and_gradients(narrow, batch)
    assert narrow.encode(batch.audio, batch.audio_lengths)[0].dtype == tf.bfloat16
    assert {gradient.dtype for gradient in [losses, *gradients]} == {np.dtype("float32")}
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    np.testing.assert_allclose(losses, shared_model(pairing)(batch, training=True)["loss"], rtol=0.05)


def test_rnn_names_say_the_real_cell(pairing):
    model, lines = shared_model(pairing), []
    model.summary(print_fn=lambda text, **_: lines.append(text), line_length=160)
    recurrent = {name: w for name, w in model.named_weights().items() if name.endswith("recurrent/kernel")}
    assert bool(recurrent) == bool(re.search("lstm|gru|las|tdt", "".join(pairing)))
    for name, weight in recurrent.items():
        cell = {4: "lstm", 3: "gru"}[weight.shape[1] // weight.shape[0]]
        layer = re.fullmatch(
            rf"(encoder|transducer/predictor|attention)/({cell}_\d)/\w+/recurrent/kernel", name
        )
        assert layer and weight.path == f"model/{name}" and layer[2] in "".join(lines)


def test_silence_and_a_single_sample_give_finite_values(pairing):
    batch = tiny.batch(("a", ""))._replace(audio=tf.zeros([2, 12000]), audio_lengths=tf.constant([3000, 1]))
    losses, gradients = loss_and_gradients(shared_model(pairing), batch)
    assert np.isfinite(losses).all() and all(np.isfinite(gradient).all() for gradient in gradients)


def test_it_learns_a_small_batch_by_heart(pairing):
    texts = ["abc d", "ea", "dbe"]
    optimizer = {"lr": 1e-2, "schedule": "constant", "warmup_steps": 5}
    with make_updater(*pairing, optimizer=optimizer) as updater:
        recognizer, batch = Recognizer(updater.model, tiny.TOKENIZER), tiny.batch(texts)
        waveforms = [tiny.speech(text, len(text)) for text in texts]
        # A transducer that knows the text may spread a label over many frames. Only a beam adds those up.
        beam = 8 if updater.model.transducer else 1
        for step in range(1, 601):
            updater.update([[batch._replace(seeds=batch.seeds + step)]], step)  # New chunk sizes each time.
            if step % 40 == 0:
                heard = [each.text for each in recognizer.transcribe_batch(waveforms, 16000, beam=beam)]
                if heard == texts:
                    break
    assert heard == texts


@pytest.mark.skipif(not can_audit(), reason="this TensorFlow lists no GPU kernels")
def test_the_update_as_built_for_a_gpu_has_a_kernel_for_every_op(pairing):
    settings = {"train": {"xla": True}, "asserts": "full"}
    with make_updater(*pairing, dropout=0.1, augment=True, target="gpu", **settings) as updater:
        with logged() as obstacles:  # To merging the ops between its blocks.
            accumulate = updater.accumulate_graph(True)
        assert obstacles == []
        assert audit(accumulate) + audit(updater.apply_graph(True)) == []
    uses_cudnn = any(op.type == "CudnnRNNV3" for op in accumulate.graph.get_operations())
    assert uses_cudnn == any(
        name in ("lstm", "bigru", "deepspeech", "lstm_transducer", "tdt") for name in pairing
    )


@pytest.mark.gpu
def test_a_gpu_gives_the_loss_of_a_cpu(pairing):
    batch, losses = tiny.batch(TEXTS, rows=4, garbage=True), []
    with contextlib.ExitStack() as stack:
        for target in ("cpu", "gpu"):
            updater = stack.enter_context(
                make_updater(*pairing, target=target, device=target, train={"xla": True})
            )
            losses.append([updater.update([[batch]], step).metrics["loss"] for step in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-2)
