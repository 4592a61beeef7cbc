"""A second opinion on the voice detector, which takes some music and some noise for speech."""

import statistics
from collections.abc import Sequence

from asrkit.audio import has_speech
from asrkit.inference._backend import Heard
from asrkit.inference._pieces import Piece

_SURE_LOG_PROB, _SURE_NO_SPEECH = -1.0, 0.5
_SURE_SPEECH, _BARE_SPEECH = 0.85, 0.65  # The detector gives clean speech 0.9 or more.
_FEWEST_BYTES_PER_SECOND = 3  # Slow speech has about 7.


def is_sure(heard: Heard) -> bool:
    """Whether the model is sure of its text, which must not be empty."""
    is_likely = statistics.fmean(heard.best[0].log_probs) > _SURE_LOG_PROB
    return is_likely and (heard.no_speech or 0) < _SURE_NO_SPEECH


def is_invented(piece: Piece, heard: Heard, piece_bytes: Sequence[bytes], rate: int) -> bool:
    """Whether the detector or the model is in doubt, and the signal has no voice's pitch either.

    Neither is enough alone: a whisper has no pitch, and speech in noise is doubtful.
    """
    if not piece.speech or not (ids := heard.best[0].ids):
        return False
    probability = max(each.probability for each in piece.speech)
    written = sum(len(piece_bytes[label]) for label in ids)
    is_sparse = written < _FEWEST_BYTES_PER_SECOND * (piece.speech_seconds(rate) - 1)
    in_doubt = is_sparse or probability < (_BARE_SPEECH if is_sure(heard) else _SURE_SPEECH)
    return in_doubt and not has_pitch(piece, rate)


def has_pitch(piece: Piece, rate: int) -> bool:
    return has_speech(piece.audio, rate)
