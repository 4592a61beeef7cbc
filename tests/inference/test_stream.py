import itertools

import numpy as np
import pytest
import soxr
import tensorflow as tf

from asrkit.audio import conform_audio
from asrkit.decoding import Decoded, greedy_search, unpack
from asrkit.errors import AudioError, ConfigError, ModelError
from asrkit.inference import Recognizer
from asrkit.inference._backend import Streamer
from asrkit.inference._words import to_words
from asrkit.models import build_model
from tests import tiny
from tests.audio.signals import voice
from tests.inference.listener import Listener

AUDIO = tiny.speech("abc de edcba ab", 3)


def lively(encoder, head):
    """Random weights whose output follows the audio."""
    model = tiny.model(encoder, head)
    model.frontend.adapt([AUDIO])
    if model.transducer is not None:
        weights = model.transducer.named_weights()
        weights["output/bias"].assign(0.9 * np.eye(tiny.TOKENIZER.vocab_size)[0])
    return model


def cuttings(size, chunk):
    random = np.random.default_rng(size)
    yield []
    yield range(chunk, size, chunk)
    yield [0, 0, 1, 2, chunk - 1, chunk + 1, size - 1, size]
    yield np.sort(random.integers(0, size + 1, 40))


@pytest.mark.parametrize(
    ("encoder", "head", "chunk"),
    [
        ("causal", "lstm_transducer", 3),
        ("causal", "ctc", 1),
        ("causal", "ctc", 8),
        ("causal_zipformer", "ctc", 4),
        ("lstm", "stateless_transducer", 2),
    ],
)
def test_a_stream_gives_the_chunk_masked_whole_however_it_is_cut(encoder, head, chunk):
    model = lively(encoder, head)
    recognizer, options = (
        Recognizer(model, tiny.TOKENIZER),
        {"chunk_size": chunk} if "causal" in encoder else {},
    )
    # Whole chunks, one sample more, a ragged end, and less than one frame.
    for size in 640 * chunk * 5, 640 * chunk * 5 + 1, len(AUDIO), 100:
        audio = AUDIO[:size]
        encoded = model.encode(audio[None], tf.constant([size]), **options)
        (labels,) = unpack(greedy_search(next(iter(model.heads.values())), *encoded))
        expected = to_words(labels, tiny.TOKENIZER.piece_bytes(), model.frame_seconds, 0.0, size / 16000)
        assert size < len(AUDIO) or len(set(labels.ids)) > 2
        for places in cuttings(size, 640 * chunk):
            stream = recognizer.stream(chunk_ms=40 * chunk)
            partials = [stream.feed(piece) for piece in np.split(audio, places)]
            result = stream.finish()
            assert result.text == tiny.TOKENIZER.decode(labels.ids)
            assert [(w.start, w.end) for w in result.words] == [(w.start, w.end) for w in expected]
            assert [w.confidence for w in result.words] == pytest.approx(
                [w.confidence for w in expected], abs=1e-4
            )
            assert all(later.startswith(text) for text, later in itertools.pairwise([*partials, result.text]))
            assert size < len(AUDIO) or partials[-1]


@pytest.mark.parametrize("encoder", ["causal", "lstm"])
def test_the_streamed_encoder_gives_the_same_frames_for_rows_of_any_length(encoder):
    model, lengths = tiny.model(encoder, "ctc"), np.array([45, 14], np.int32)
    features = np.random.default_rng(0).normal(size=(2, 48, 16)).astype(np.float32)
    whole, frames = model.encoder(features, lengths, **({"chunk_size": 3} if encoder == "causal" else {}))
    state, outputs = model.encoder.stream_state(2), []
    for start in range(0, 48, 12):
        chunk = tf.constant(features[:, start : start + 12]), tf.constant(np.clip(lengths - start, 0, 12))
        *output, state = model.encoder.stream_step(*chunk, state)
        outputs.append(output)
    np.testing.assert_array_equal(sum(counts for _, counts in outputs), frames)
    np.testing.assert_allclose(np.concatenate([x for x, _ in outputs], 1), whole, atol=2e-5)


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer(lively("causal", "ctc"), tiny.TOKENIZER)


def test_a_stream_takes_any_rate_integers_and_channels(recognizer):
    pcm = (32767 * soxr.resample(AUDIO, 16000, 44100)).astype(np.int16)
    stream = recognizer.stream(44100)
    for piece in np.split(np.stack([pcm, pcm], 1), [5000, 5001, 5001, 30000]):
        stream.feed(piece)
    result, expected = stream.finish(), recognizer.transcribe(pcm, 44100, stream=True)
    assert (result.text, result.seconds) == (expected.text, expected.seconds)
    assert stream.chunk_ms == 80


def test_streams_are_independent_and_finish_once(recognizer):
    first, second = recognizer.stream(), recognizer.stream()
    first.feed(AUDIO)
    assert second.finish().text == ""
    assert first.finish() is first.finish()
    assert first.text == recognizer.transcribe(AUDIO, 16000, stream=True).text != ""
    with pytest.raises(ConfigError, match="finished"):
        first.feed(AUDIO)


class Scripted(Listener):
    """It gives the next of `labels` for each chunk, and keeps the chunks."""

    def __init__(self, labels):
        super().__init__()
        self.labels, self.chunks = labels, []

    def streamer(self, chunk_frames):
        def step(audio, length, place):
            self.chunks.append(audio)
            return Decoded().extended(self.labels[place], -0.1, 0), place + 1

        return Streamer(self.frame_samples, 0, step)


def test_each_label_is_spelled_once_however_long_the_stream(monkeypatch):
    spelled = []

    class Surfaces(list):
        def __getitem__(self, label):
            spelled.append(label)
            return super().__getitem__(label)

    surfaces = [b"", b" ", b"a", b" b", b"c\n ", b"\xc3", b"\xa9", b"\xe4\xbd", b"\xa0"]
    monkeypatch.setattr(type(tiny.TOKENIZER), "piece_bytes", lambda _: Surfaces(surfaces))
    labels = np.random.default_rng(0).integers(len(surfaces), size=300).tolist()
    stream = Recognizer(Scripted(labels), tiny.TOKENIZER).stream()
    for count in range(1, len(labels) + 1):
        so_far = b"".join(surfaces[label] for label in labels[:count]).decode(errors="replace")
        assert stream.feed(np.zeros(320)).rstrip("\ufffd ") == " ".join(so_far.split()).rstrip("\ufffd ")
    assert spelled == labels
    partial = stream.text
    assert stream.finish().text.startswith(partial)


def test_a_quiet_piece_of_a_stream_gets_no_gain_of_its_own():
    audio = np.float32([voice(2), voice(2) / 1000])[:, ::2]
    assert conform_audio(audio[1], 8000).std() > 10 * audio[1].std()  # As a recording, it would get one.
    network = Scripted([0] * 100)
    stream = Recognizer(network, tiny.TOKENIZER).stream()
    for piece in audio:
        stream.feed(piece)
    np.testing.assert_array_equal(np.concatenate(network.chunks), audio.ravel())


def test_bad_stream_settings_are_named(recognizer):
    for chunk_ms in 100, 0, float("nan"), 1e9:
        with pytest.raises(ConfigError, match="multiple of this model's frame, 40 ms"):
            recognizer.stream(chunk_ms=chunk_ms)
    with pytest.raises(AudioError, match="0 Hz"):
        recognizer.stream(0)
    with pytest.raises(ConfigError, match="greedily"):
        recognizer.transcribe(AUDIO, 16000, stream=True, beam=4)


@pytest.mark.parametrize(
    ("encoder", "heads", "frontend", "reason"),
    [
        ("conformer", ["ctc"], {}, "causal: true"),
        ("bigru", ["ctc"], {}, "bidirectional"),
        ("transformer", ["ctc"], {}, "whole utterance"),
        ("lstm", ["ctc"], {"normalization": "utterance"}, "normalised per utterance"),
        ("lstm", ["gru_las", "ctc"], {}, "attention decoder.*--head ctc"),
    ],
)
def test_a_model_that_cannot_stream_says_why(encoder, heads, frontend, reason):
    spec = tiny.spec(encoder, *heads)
    spec["frontend"] |= frontend
    with pytest.raises(ModelError, match=f"cannot stream: .*{reason}"):
        Recognizer(build_model(spec), tiny.TOKENIZER).stream()
