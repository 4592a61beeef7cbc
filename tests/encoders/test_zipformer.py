"""Zipformer against numbers from icefall's own classes, and against itself in a stream."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.config import load_config
from asrkit.encoders import ZipformerEncoder
from asrkit.errors import ConfigError
from asrkit.layers import Clock, clock_at, uninitialized
from asrkit.pretrained._weight_names import import_weights
from asrkit.pretrained.icefall._family import encoder_settings
from asrkit.pretrained.icefall._weight_names import UNUSED, encoder_names
from tests import tiny
from tests.zipformer import reference


def icefalls(form):
    """The encoder with icefall's weights, and each case's features and output."""
    settings, tensors = reference(form)
    cases = [[tensors.pop(f"case{i}/{name}") for name in ("features", "encoded")] for i in range(3)]
    settings = encoder_settings(settings, tensors)
    values = import_weights(encoder_names(settings), tensors, form, [*UNUSED, "case*"])
    encoder = ZipformerEncoder(**{key: x for key, x in settings.items() if key != "type"})
    encoder.build((None, None, 80))
    assert {f"encoder/{name}" for name in encoder.named_weights()} == set(values)
    for name, weight in encoder.named_weights().items():
        weight.assign(values[f"encoder/{name}"])
    return encoder, cases


def among_garbage(rows, frames):
    batch = np.full((len(rows) + 1, frames, rows[0].shape[1]), np.nan, np.float32)
    for row, features in zip(batch, rows, strict=False):
        row[: len(features)] = features
    return tf.constant(batch), tf.constant([*map(len, rows), 0])


def streamed(encoder, features, chunk):
    size = 4 * chunk
    features = np.pad(features, [(size - encoder.stream_lookahead, 0), (0, 0)], constant_values=7.0)
    pieces = [features[start : start + size] for start in range(0, len(features), size)]
    state, outputs = encoder.stream_state(2), []
    step = tf.function(encoder.stream_step, autograph=False)
    for piece in [*pieces, features[:0]]:
        x, lengths, state = step(*among_garbage([piece], size), state)
        outputs.append(x[0, : lengths[0]])
    return np.concatenate(outputs)


@pytest.mark.parametrize("form", ["offline", "causal"])
def test_it_gives_what_icefall_does_alone_and_among_garbage(form):
    encoder, cases = icefalls(form)
    together, frames = encoder(*among_garbage([features for features, _ in cases], 230))
    assert frames.numpy().tolist() == [*(len(wanted) for _, wanted in cases), 0]
    for row, (features, wanted) in enumerate(cases):
        alone, _ = encoder(features[None], tf.constant([len(features)]))
        np.testing.assert_allclose(alone[0], wanted, atol=1e-4)
        np.testing.assert_allclose(together[row, : len(wanted)], wanted, atol=1e-4)
        assert not together[row, len(wanted) :].numpy().any()


def test_a_stream_gives_what_icefall_does():
    encoder, cases = icefalls("causal")
    for features, wanted in cases:
        np.testing.assert_allclose(streamed(encoder, features, 8), wanted, atol=1e-4)


def test_a_stream_of_any_length_and_chunk_gives_what_the_whole_does():
    encoder, ((features, _), *_) = icefalls("causal")
    lengths = [0, 8, 9, 13, 14, 28, 29, 30, 36, 45, 46, 203]  # Around the ends of the steps.
    whole, frames = encoder(*among_garbage([features[:n] for n in lengths], 203), chunk_size=4)
    step = tf.function(encoder.stream_step, autograph=False)
    x, given = among_garbage([np.pad(features[:n], [(3, 0), (0, 0)]) for n in lengths], 16 * 14)
    state, outputs = encoder.stream_state(len(given)), []
    for start in range(0, x.shape[1], 16):
        y, counts, state = step(x[:, start : start + 16], tf.clip_by_value(given - start, 0, 16), state)
        outputs.append([row[:count] for row, count in zip(y.numpy(), counts.numpy(), strict=True)])
    for row, pieces in enumerate(zip(*outputs, strict=True)):
        np.testing.assert_allclose(np.concatenate(pieces), whole[row, : frames[row]], atol=1e-4)


def test_each_row_has_its_own_chunks_and_zero_is_the_whole_utterance():
    encoder, ((features, _), *_) = icefalls("causal")
    x, lengths = among_garbage([features] * 2, 203)
    mixed, _ = encoder(x, lengths, chunk_size=tf.constant([4, 0, 8]), left_context=tf.constant([8, 0, 8]))
    np.testing.assert_allclose(mixed[0], encoder(x, lengths, chunk_size=4, left_context=8)[0][0], atol=1e-5)
    encoder.chunk_sizes = [8, 0]  # It then attends to the whole utterance unless it is told otherwise.
    np.testing.assert_allclose(mixed[1], encoder(x, lengths)[0][1], atol=1e-5)
    assert np.abs(mixed[0] - mixed[1]).max() > 0.01


@pytest.mark.parametrize(
    ("size", "millions"),
    [("small", 22.1), ("medium", 64.3), ("large", 147.0)],  # With a CTC head over 500 tokens.
)
def test_the_sizes_are_the_papers(size, millions):
    with uninitialized():
        encoder = ZipformerEncoder(size=size)
        encoder.build((None, None, 80))
    count = encoder.count_params() + 500 * (encoder.output_dim + 1)
    assert count / 1e6 == pytest.approx(millions, rel=0.002)


def noisy_encoder(**settings):
    options = {key: x for key, x in tiny.ENCODERS["zipformer"].items() if key != "type"}
    encoder = ZipformerEncoder(**options | settings)
    encoder.build((None, None, 16))
    return encoder


def test_its_noise_follows_the_seed_and_fades_with_the_clock():
    encoder = noisy_encoder(warmup_steps=100, dropout=1e-6)
    x = tf.tile(tf.random.stateless_normal([1, 40, 16], [1, 2]), [200, 1, 1])
    lengths = tf.fill([200], 40)
    plain, _ = encoder(x, lengths)

    def pass_at(step, seed):
        with clock_at(Clock(tf.constant(float(step)))):
            return encoder(x, lengths, training=True, seed=tf.constant(seed, tf.int64))[0].numpy()

    def untouched(y):
        return (np.abs(y - plain).max((1, 2)) < 1e-3).mean()

    np.testing.assert_array_equal(pass_at(0, 1), pass_at(0, 1))
    assert np.abs(pass_at(0, 1) - pass_at(0, 2)).max() > 0.1
    assert untouched(pass_at(0, 1)) < 0.15 < 0.5 < untouched(pass_at(5000, 1)) < 0.9
    encoder.warmup_steps = 0
    np.testing.assert_array_equal(pass_at(0, 1), pass_at(10**6, 1))


def test_with_no_dropout_training_draws_nothing():
    encoder, x = noisy_encoder(dropout=0.0), tf.random.stateless_normal([3, 40, 16], [1, 2])
    lengths = tf.constant([40, 31, 12])
    with clock_at(Clock(tf.constant(0.0))):
        trained, _ = encoder(x, lengths, training=True)
    np.testing.assert_allclose(trained, encoder(x, lengths)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("downsampling: [1, 2], layers: 1", "2 stacks: set as many in heads, kernel_sizes, dims"),
        ("kernel_sizes: 8", "kernel_sizes must be odd"),
        ("causal: true, chunk_sizes: [6]", "chunk_sizes must be multiples of 4"),
        ("causal: true, left_contexts: [0, 64]", "must start with the values to stream with"),
    ],
)
def test_settings_that_do_not_fit_together_are_named(tmp_path, settings, message):
    file = tmp_path / "run.yaml"
    file.write_text(f"data: {{train: a}}\nmodel:\n  encoder: {{type: zipformer, {settings}}}\n")
    with pytest.raises(ConfigError, match=message):
        load_config(file)


def test_a_stream_refuses_a_chunk_that_a_stack_cannot_divide():
    encoder, _ = icefalls("causal")
    with pytest.raises(ConfigError, match=r"chunks of 5 frames\. Give a multiple of 2"):
        encoder.stream_step(tf.zeros([1, 20, 80]), tf.constant([20]), encoder.stream_state(1))
