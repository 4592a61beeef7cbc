import librosa.filters
import numpy as np
import pytest

from asrkit.layers import LogMel
from asrkit.pretrained.whisper._frontend import mel_filters


@pytest.mark.parametrize(("rate", "mels"), [(16000, 80), (8000, 40), (44100, 128), (1600, 8)])
def test_mel_filters_are_librosas(rate, mels):
    frontend = LogMel(sample_rate=rate, mels=mels)
    frontend.build()
    expected = librosa.filters.mel(sr=rate, n_fft=frontend.fft_size, n_mels=mels, norm=None)
    np.testing.assert_allclose(frontend.params()["filters"], expected.T, atol=1e-6)


@pytest.mark.parametrize("bands", [80, 128])
def test_whispers_stored_filters_are_librosas(bands):
    np.testing.assert_array_equal(
        mel_filters(bands), librosa.filters.mel(sr=16000, n_fft=400, n_mels=bands).T
    )
