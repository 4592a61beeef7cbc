import numpy as np
import pytest

from asrkit.audio import collect_warnings, conform_audio, load_audio, spoiled, stream_audio
from tests.audio.signals import encode, noise, voice

TIME = np.arange(32000) / 16000
VOICE = voice(2)


def read(samples, subtype="FLOAT"):
    """The samples and the kinds of warning, which every way into the loader must agree on."""
    data, results = encode(samples, subtype=subtype), []
    ways = [lambda: load_audio(data), lambda: np.concatenate([*stream_audio(data, block_seconds=0.7)])]
    for way in ways + [lambda: conform_audio(samples, 16000)] * (subtype == "FLOAT"):
        with collect_warnings() as warnings:
            results.append((way(), [warning.kind for warning in warnings]))
        np.testing.assert_array_equal(results[-1][0], results[0][0])
        assert results[-1][1] == results[0][1]
    return results[0]


def melody():
    notes = [
        sum(np.sin(2 * np.pi * k * f * TIME[:4000]) / k for k in (1, 2, 3)) for f in (220, 277, 330, 247)
    ]
    return 0.2 * np.concatenate(notes * 2) * np.exp(-12 * (TIME % 0.25))


NOT_SPEECH = {
    "hiss": noise(2, 0.1),
    "gusts": noise(2, 0.1) * (1 + np.sin(2 * np.pi * 3 * TIME)),
    "hiss after digital silence": noise(2, 0.1) * (TIME > 1),
    "ring": 0.3 * np.sin(2 * np.pi * 440 * TIME) * (TIME % 1 < 0.5),
    "siren": 0.3 * np.sin(2 * np.pi * (300 * TIME + 40 * TIME**2)) * (TIME % 1 < 0.5),
    "melody": melody(),
    "click": 0.9 * (TIME == 1),
    "nothing": 0 * TIME,
}


@pytest.mark.parametrize("scale", [2.0**15, 2.0**23, 2.0**31])
def test_floats_on_an_integer_scale_are_scaled(scale):
    samples, kinds = read(VOICE * scale)
    np.testing.assert_array_equal(samples, VOICE)
    assert kinds == ["integer_scale"]


def test_dither_on_the_16_bit_scale_stays_faint():
    assert np.abs(read(np.rint(noise(1, 1.0)))[0]).max() < 1e-3


def test_samples_beyond_any_scale_are_named():
    assert read(VOICE * 1e30)[1] == ["huge_samples"]


@pytest.mark.parametrize(
    ("samples", "subtype"),
    [
        (VOICE / 300, "PCM_16"),
        (VOICE / 32768, "FLOAT"),
        (VOICE / 300 + 0.05, "FLOAT"),
        (VOICE / 300 + 0.5 * (TIME == 0.3), "FLOAT"),
        (np.rint(VOICE * 100), "FLOAT"),
    ],
    ids=["16 bits", "scaled twice", "offset", "click", "16-bit scale"],
)
def test_very_quiet_speech_is_amplified(samples, subtype):
    repaired, kinds = read(samples, subtype)
    assert "very_quiet" in kinds and np.abs(repaired).max() <= 1
    assert 0.4 < repaired @ VOICE / (VOICE @ VOICE) < 1.5
    assert np.median(np.abs(repaired - VOICE * (repaired @ VOICE) / (VOICE @ VOICE))) < 1e-3
    assert read(repaired)[1] == []


def test_a_piece_of_a_live_stream_is_not_amplified():
    np.testing.assert_array_equal(conform_audio(VOICE / 300, 16000, amplify=False), VOICE / 300)


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_faint_sounds_stay_faint(name):
    faint = np.float32(NOT_SPEECH[name] / 1000)
    samples, kinds = read(faint)
    np.testing.assert_array_equal(samples, faint)
    assert not kinds


@pytest.mark.parametrize(
    ("opening", "rest", "gain"),
    [(0 * VOICE, VOICE * 32768, 2**-15), (0 * VOICE, VOICE / 256, 128), (VOICE / 256, VOICE, 1)],
)
def test_one_gain_serves_a_long_recording_however_it_opens(monkeypatch, opening, rest, gain):
    for module in "_decoders", "_loader":
        monkeypatch.setattr(f"asrkit.audio.{module}.BLOCK_SAMPLES", 16000)
    samples = np.concatenate([opening, opening, rest])
    np.testing.assert_allclose(read(samples)[0], samples * gain, atol=1e-6)


@pytest.mark.parametrize("gains", [[1, -1], [1, -0.8], [1, -1, -1, 1]])
def test_channels_that_cancel_are_put_in_phase(gains):
    samples, kinds = read(VOICE[:, None] * gains)
    np.testing.assert_allclose(samples, VOICE * np.abs(gains).mean(), atol=1e-6)
    assert kinds == ["cancelling_channels"]


@pytest.mark.parametrize("other", [VOICE, 0 * VOICE, noise(2, 0.1), voice(2, pitch=190), np.roll(VOICE, 9)])
def test_ordinary_channels_are_averaged_and_nothing_more(other):
    samples, kinds = read(np.stack([VOICE, other], axis=1))
    np.testing.assert_array_equal(samples, VOICE / 2 + other / 2)
    assert not kinds


def test_a_warning_that_nobody_collects_is_logged(caplog, monkeypatch):
    monkeypatch.setattr("asrkit._console.log.propagate", True)
    data = encode(VOICE[:, None] * [1, -1])
    load_audio(data, channel=0)
    assert not caplog.text
    load_audio(data, name="call.wav")
    assert "call.wav: its channels cancel" in caplog.text


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_no_text_is_right_for_noise_and_any_text_is_wrong_for_silence(name):
    sound = np.float32(NOT_SPEECH[name])
    assert spoiled(sound, 16000, "") is None
    assert spoiled(sound / 1000, 16000, "hello") == "text_over_silence"


def test_the_verdicts_on_speech_and_on_a_rooms_hum():
    for level in 1, 0.03, 0.001:
        assert spoiled(VOICE * level, 16000, "hello") is None
        assert spoiled(VOICE * level, 16000, " ") == "speech_without_text"
    assert spoiled(noise(2, 0.01) + 0.1, 16000, "hello") == "text_over_silence"


def test_a_brief_sound_is_not_silence():
    blip = np.pad(0.3 * np.sin(np.arange(1000) / 3), 4000).astype(np.float32)
    assert spoiled(blip, 16000, "a") is None


def test_real_speech_is_told_from_noise(corpora):
    paths = sorted((corpora / "LibriSpeech/dev-clean").rglob("*.flac"))[::12]
    assert len(paths) == 10
    for path in paths:
        speech = load_audio(path)
        assert (spoiled(speech, 16000, "words"), spoiled(speech, 16000, "")) == (None, "speech_without_text")
        assert read(speech / 500, "PCM_16")[1] == ["very_quiet"]
