from importlib import resources

import librosa.filters
import numpy as np
import pytest

from asrkit.layers import LogMel, mel_filters


@pytest.mark.parametrize(("rate", "mels"), [(16000, 80), (8000, 40), (44100, 128), (1600, 8)])
def test_mel_filters_are_librosas(rate, mels):
    frontend = LogMel(sample_rate=rate, mels=mels)
    frontend.build()
    expected = librosa.filters.mel(sr=rate, n_fft=frontend.fft_size, n_mels=mels, norm=None)
    np.testing.assert_allclose(frontend.params()["filters"], expected.T, atol=1e-6)


@pytest.mark.parametrize("bands", [80, 128])
def test_whispers_stored_filters_are_librosas(bands):
    np.testing.assert_array_equal(
        mel_filters(16000, 400, bands, "slaney"), librosa.filters.mel(sr=16000, n_fft=400, n_mels=bands).T
    )


def test_the_stored_filters_are_librosas():
    with np.load(resources.files("asrkit.layers") / "mel_filters.npz") as stored:
        assert "16000_400_80_slaney" in stored
        for key, filters in stored.items():
            *sizes, norm = key.split("_")
            rate, fft_size, mels = map(int, sizes)
            options = {"norm": None} if norm == "None" else {}
            expected = librosa.filters.mel(sr=rate, n_fft=fft_size, n_mels=mels, **options)
            np.testing.assert_array_equal(filters, expected.T)
