import librosa.filters
import numpy as np
import pytest

from asrkit.layers import LogMel


@pytest.mark.parametrize(("rate", "mels"), [(16000, 80), (8000, 40), (44100, 128), (1600, 8)])
def test_mel_filters_are_librosas(rate, mels):
    frontend = LogMel(sample_rate=rate, mels=mels)
    frontend.build()
    expected = librosa.filters.mel(sr=rate, n_fft=frontend.fft_size, n_mels=mels, norm=None)
    np.testing.assert_allclose(frontend.params()["filters"], expected.T, atol=1e-6)
