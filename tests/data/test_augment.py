import numpy as np
import pytest

from asrkit.data import Noise, Reverb
from asrkit.data._augment import Augmenter
from asrkit.data._plan import length_at_speed
from asrkit.errors import DataError
from tests.data.tones import RATE, tone, write_corpus


def augment(audio, *, speed=1.0, seeds=(0,), noise=None, reverb=None):
    augmenter = Augmenter(sample_rate=RATE, noise=noise, reverb=reverb, cache_dir=None)
    length = length_at_speed(len(audio), speed)
    return [augmenter(audio, speed=speed, length=length, seed=seed) for seed in seeds]


def sounds(folder, *waveforms):
    return write_corpus(folder, waveforms, subtype="FLOAT").parent


def power(audio):
    return np.mean(np.square(audio, dtype=np.float64))


@pytest.mark.parametrize("speed", [0.5, 0.9, 1.037, 1.1, 2.0])
def test_speed_scales_pitch_and_length(speed):
    (audio,) = augment(tone(1000, 8000), speed=speed)
    np.testing.assert_allclose(audio[500:-500], tone(1000 * speed, round(8000 / speed))[500:-500], atol=1e-3)
    for samples in [*range(1, 12), 999, 16001]:
        assert len(augment(tone(1000, samples), speed=speed)[0]) == max(round(samples / speed), 1)


def test_speeding_up_does_not_alias():
    (audio,) = augment(tone(7800, 8000), speed=1.1)
    assert power(audio[500:-500]) < 1e-8 * power(tone(7800, 8000))


@pytest.mark.parametrize("noise_samples", [700, 30000])
def test_noise_is_added_at_a_drawn_ratio(tmp_path, noise_samples):
    folder = sounds(tmp_path / "noise", np.random.default_rng(0).normal(0, 0.1, noise_samples))
    clean, noise = tone(440, 4000), Noise(folder, 0.75, (5, 15))
    noisy = augment(clean, seeds=range(200), noise=noise)
    added = [audio - clean for audio in noisy if not np.array_equal(audio, clean)]
    ratios = [10 * np.log10(power(clean) / power(each)) for each in added]
    assert 130 < len(added) < 170
    assert 4.99 < min(ratios) < 6 and 14 < max(ratios) < 15.01
    assert abs(np.corrcoef(added[0], added[1])[0, 1]) < 0.2
    assert all(power(each[-500:]) > 0.5 * power(each) for each in added)
    np.testing.assert_array_equal(augment(clean, seeds=range(199, -1, -1), noise=noise)[::-1], noisy)


def test_reverberation_keeps_timing_and_power(tmp_path):
    response = np.zeros(900)
    response[[100, 400]] = 0.5, 0.25
    clean = np.random.default_rng(0).normal(0, 0.1, 3000).astype(np.float32)
    expected = clean + 0.5 * np.r_[np.zeros(300), clean[:-300]]
    (wet,) = augment(clean, reverb=Reverb(sounds(tmp_path / "rooms", response), 1))
    np.testing.assert_allclose(wet, expected * np.sqrt(power(clean) / power(expected)), atol=1e-4)


def test_silence_on_either_side_changes_nothing(tmp_path):
    silence, sound = np.zeros(2000, np.float32), tone(300, 2000)
    for name, (speech, other) in {"a": (silence, sound), "b": (sound, silence)}.items():
        folder = sounds(tmp_path / name, other)
        (audio,) = augment(speech, noise=Noise(folder, 1), reverb=Reverb(folder, 1))
        np.testing.assert_array_equal(audio, speech)


def test_a_useless_folder_is_named_at_once(tmp_path):
    with pytest.raises(DataError, match="is not a folder"):
        augment(tone(1, 9), noise=Noise(tmp_path / "noise"))
    (tmp_path / "broken.wav").write_text("not audio")
    with pytest.raises(DataError, match="no readable audio"):
        augment(tone(1, 9), reverb=Reverb(tmp_path))
