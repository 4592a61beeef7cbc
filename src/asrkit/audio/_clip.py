"""Audio for a web page."""

import base64
import io

import numpy as np
import soundfile

CLIP_RATE = 16_000


def as_data_url(samples: np.ndarray) -> str:
    """Mono samples at `CLIP_RATE` as MP3, which every browser plays."""
    file = io.BytesIO()
    soundfile.write(file, samples / max(1.0, np.abs(samples).max()), CLIP_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
