"""Untrained models whose labels vary with the audio, and what to compare them on."""

import keras
import numpy as np

from asrkit.models import build_model
from tests import tiny

WAVEFORMS = [tiny.speech("abc de"), tiny.speech("e", 1)[:901], tiny.speech("ed cab ba", 2), tiny.speech("a")]


def talkative(model):
    """Scale the features, let a transducer choose the blank now and then, and keep a decoder from ending."""
    model.frontend.adapt(WAVEFORMS)
    if model.transducer is not None:
        bias = model.named_weights()["transducer/output/bias"]
        bias.assign(0.6 * (np.arange(bias.shape[0]) == model.transducer.blank))
    if model.attention is not None:
        bias = model.named_weights()["attention/output/bias"]
        bias.assign([0.0 if piece.strip() else -5.0 for piece in tiny.TOKENIZER.piece_bytes()])
        model.attention.max_labels = lambda frames: (frames + 3) // 4  # Few enough for CTC to time them.
    return model


def whisper_with_ctc(short_context=True):
    """Whisper's encoder under a new head, for up to 2 s."""
    keras.utils.set_random_seed(0)
    return build_model(
        {
            "frontend": {"type": "whisper", "max_frames": 200, "short_context": short_context},
            "encoder": {"type": "whisper", "dim": 16, "layers": 1, "heads": 2, "max_positions": 100},
            "ctc": {"type": "ctc", "vocab_size": tiny.TOKENIZER.vocab_size},
        }
    )


def assert_same_transcripts(found, wanted):
    assert any(transcript.text for transcript in wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert [(w.text, w.start, w.end) for w in ours.words] == [
            (w.text, w.start, w.end) for w in theirs.words
        ]
        confidences = ([word.confidence for word in x.words] for x in (ours, theirs))
        np.testing.assert_allclose(*confidences, atol=1e-3)
