import keras
import librosa
import numpy as np
import pytest
import tensorflow as tf

from asrkit.layers import RNN, ConformerBlock, LogMel, RNNStack, SpecAugment, Subsampling, TransformerBlock
from asrkit.layers._attention import relative_offsets, relative_scores
from asrkit.layers._random import dropout
from asrkit.layers._tuned.cudnn import cudnn_weights
from asrkit.runtime import graph_options
from asrkit.runtime._compilation import compiled
from tests import tiny

rng = np.random.default_rng(0)


def test_log_mel_matches_librosa_and_adapts_to_unit_scale():
    audio, layer = tiny.speech("abc")[:4800], LogMel(mels=20)
    layer.adapt([audio])
    features, frames = layer(audio[None], np.array([4800]))
    # librosa centres a short window in the transform, which moves the frames by 56 samples.
    options = {
        "n_fft": 512,
        "win_length": 400,
        "hop_length": 160,
        "n_mels": 20,
        "center": False,
        "norm": None,
    }
    expected = np.log(
        librosa.feature.melspectrogram(y=np.pad(audio, (240 + 56, 56)), sr=16000, **options).T + 1e-8
    )
    assert frames[0] == 30
    np.testing.assert_allclose(
        features[0], (expected - expected.mean(0)) / np.sqrt(expected.var(0) + 1e-3), atol=1e-3
    )


def test_per_utterance_normalisation_ignores_gain_and_padding():
    audio, layer = tiny.speech("abc"), LogMel(mels=20, normalization="utterance")
    alone = layer(audio[None], np.array([len(audio)]))[0][0]
    padded = layer(np.pad(3 * audio, (0, 999), constant_values=5)[None], np.array([len(audio)]))[0][0]
    np.testing.assert_allclose(padded[: len(alone)], alone, atol=1e-2)


def test_spec_augment_depends_only_on_a_rows_seed_and_length_and_keeps_to_its_widths():
    layer = SpecAugment(frequency_masks=1, frequency_share=0.25, time_masks=2, time_share=0.1)
    lengths, seeds = np.full(200, 50), np.arange(200)
    masks = layer(np.ones((200, 80, 20)), lengths, training=True, seeds=seeds)[0].numpy()
    alone = layer(np.ones((1, 50, 20)), lengths[:1], training=True, seeds=seeds[7:8])[0]
    np.testing.assert_array_equal(masks[7, :50], alone[0])
    bands, frames = (masks.max(1) == 0).sum(1), (masks.max(2) == 0).sum(1)
    assert bands.max() == 5 and 8 <= frames.max() <= 10 and bands.mean() == pytest.approx(2.5, abs=0.4)
    assert layer(np.ones((1, 50, 20)), lengths[:1])[0].numpy().all()


@pytest.mark.parametrize("xla", [False, True])
def test_dropout_keeps_its_rate_and_the_mean_with_no_pattern(xla):
    masked = compiled()(lambda x, seed: dropout(x, 0.25, seed))
    with graph_options(xla=xla):
        first, second = (masked(tf.ones([300, 300]), tf.constant(seed, tf.int64)).numpy() for seed in (1, 2))
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01) and first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1), first.T):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 5), (3, 7), (8, 8), (14, 19)])
def test_relative_scores_and_their_gradients_match_a_loop_over_pairs(queries, keys, xla):
    offsets = relative_offsets(queries, keys).numpy().tolist()
    query, positions = rng.normal(size=(2, 3, queries, 4)), rng.normal(size=(3, len(offsets), 4))
    upstream = rng.normal(size=(2, 3, queries, keys))

    @compiled()
    def run(query, positions):
        with tf.GradientTape() as tape:
            tape.watch([query, positions])
            scores = relative_scores(query, positions, keys)
        return [scores, *tape.gradient(scores, [query, positions], tf.constant(upstream))]

    scores, of_query, of_positions = map(np.zeros_like, (upstream, query, positions))
    for t, s in np.ndindex(queries, keys):
        offset, share = offsets.index(keys - queries + t - s), upstream[:, :, t, s, None] / 2
        scores[:, :, t, s] = (query[:, :, t] * positions[:, offset]).sum(-1) / 2
        of_query[:, :, t] += share * positions[:, offset]
        of_positions[:, offset] += (share * query[:, :, t]).sum(0)
    with graph_options(xla=xla):
        found = run(tf.constant(query), tf.constant(positions))
    for ours, expected in zip(found, (scores, of_query, of_positions), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_rnns_and_their_gradients_match_keras(cell):
    x, ours = tf.constant(rng.normal(size=(2, 6, 3)), tf.float32), RNN(cell=cell, units=4)
    theirs = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}[cell](4, return_sequences=True)
    ours.build(x.shape), theirs.build(x.shape)
    for weight in ours.weights:
        weight.assign(rng.normal(size=weight.shape))
    order = np.r_[4:8, 0:4, 8:12] if cell == "gru" else np.arange(16)  # Keras's GRU has z before r.
    p = {name.removeprefix("forward/"): w.numpy()[..., order] for name, w in ours.named_weights().items()}
    bias = np.stack([p["input/bias"], p["recurrent/bias"]]) if cell == "gru" else p["input/bias"]
    theirs.set_weights([p["input/kernel"], p["recurrent/kernel"], bias])

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found, expected = ours(x, tf.constant([6, 6]), training=True)[0], theirs(x)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(found, x), tape.gradient(expected, x), atol=1e-4)
    of_ours = tape.gradient(found, ours.named_weights()["forward/recurrent/kernel"]).numpy()[:, order]
    np.testing.assert_allclose(of_ours, tape.gradient(expected, theirs.weights[1]), atol=1e-4)

    flat = cudnn_weights(ours.params()["forward"])
    assert len(flat) == len(order) * (3 + 4 + 2)
    np.testing.assert_array_equal(flat[:3], ours.params()["forward"]["input"]["kernel"][:, 0])


def test_an_rnn_cannot_be_given_an_untrue_name():
    with pytest.raises(ValueError, match="'gru_2', not 'lstm_2'"):
        RNN(cell="gru", units=4, index=2, name="lstm_2")


@pytest.mark.parametrize(
    "layer",
    [
        lambda: Subsampling(dim=8, factor=8),
        lambda: ConformerBlock(heads=2, kernel_size=4),
        lambda: TransformerBlock(heads=2, norm_first=False),
        lambda: RNNStack(cell="gru", layers=2, units=4, bidirectional=True, time_reduction=[3]),
    ],
    ids=["subsampling", "conformer", "transformer", "rnn"],
)
def test_a_layer_alone_ignores_padding_and_is_rebuilt_from_its_config(layer):
    layer, x = layer(), rng.normal(size=(1, 11, 16)).astype(np.float32)
    expected, lengths = layer(x, np.array([11]))
    twin = type(layer).from_config(layer.get_config())
    twin.build(x.shape)
    twin.set_weights(layer.get_weights())
    found, _ = tf.function(twin)(
        np.pad(x, [(0, 0), (0, 9), (0, 0)], constant_values=np.nan), tf.constant([11])
    )
    assert expected.shape[1] == lengths[0]
    np.testing.assert_allclose(found[:, : lengths[0]], expected, atol=1e-5)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_cudnn_call_is_batch_major_with_its_states_to_match(cell):
    layer = RNN(cell=cell, units=4)
    layer.build((None, None, 3))
    with graph_options(target="gpu"):
        graph = tf.function(layer).get_concrete_function(tf.zeros([2, 6, 3]), tf.constant([6, 6])).graph
    [call] = [op for op in graph.get_operations() if op.type == "CudnnRNNV3"]
    assert call.get_attr("time_major") is False
    assert [x.shape for x in call.inputs[:3]] == [(2, 6, 3), (2, 1, 4), (2, 1, 4)]
