"""Mel filters on Slaney's scale."""

from importlib import resources
from typing import Literal

import numpy as np


def mel_filters(sample_rate: int, fft_size: int, mels: int, norm: Literal["slaney"] | None) -> np.ndarray:
    """librosa's filters, `[bins, mels]`. The usual ones are stored, to spare its slow import."""
    key = f"{sample_rate}_{fft_size}_{mels}_{norm}"
    with (resources.files(__package__) / "mel_filters.npz").open("rb") as file, np.load(file) as stored:
        if key in stored:
            return stored[key]
    import librosa.filters

    return librosa.filters.mel(sr=sample_rate, n_fft=fft_size, n_mels=mels, norm=norm).T
