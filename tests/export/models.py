"""Untrained models whose labels vary with the audio, and what to compare them on."""

import functools
import tempfile
from pathlib import Path

import keras
import numpy as np

import asrkit
from asrkit.export import export_model
from asrkit.inference import Recognizer
from asrkit.models import build_model
from asrkit.store import load_model
from tests import tiny
from tests.store.checkpoints import w2v_bert, wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet

WAVEFORMS = [tiny.speech("abc de"), tiny.speech("e", 1)[:901], tiny.speech("ed cab ba", 2), tiny.speech("a")]
PUBLISHED = {
    "whisper": whisper(decoder_layers=1),
    "wav2vec2": wav2vec2(),
    "w2v_bert": w2v_bert(adapter_dim=8, layers=1),
    "w2v_bert_top": w2v_bert(adapter_dim=8, adapter_stride=1, layers=1),
    "parakeet_ctc": parakeet("ctc"),
    "parakeet_tdt": parakeet("tdt"),
}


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


@functools.cache
def recognizer(name):
    """Of a published kind of model, or of a `tiny` encoder and heads. Tests share it, and so its graphs."""
    if name == "whisper_ctc":
        return Recognizer(whisper_with_ctc(), tiny.TOKENIZER)
    if name not in PUBLISHED:
        return Recognizer(talkative(tiny.model(*name.split())), tiny.TOKENIZER)
    with tempfile.TemporaryDirectory() as folder:
        return Recognizer(*load_model(write(Path(folder), PUBLISHED[name])))


def exported(name, path, **options):
    """Export `recognizer(name)`, and give the agreement."""
    return export_model(recognizer(name).model, recognizer(name).tokenizer, path, **options)


def assert_hears_any_length(path, name):
    waveforms = [*WAVEFORMS, WAVEFORMS[0][3000:3007]]
    recognizers = asrkit.load(path), recognizer(name)
    assert_same_transcripts(*(each.transcribe_batch(waveforms, 16000) for each in recognizers))


def assert_same_transcripts(found, wanted):
    assert any(transcript.text for transcript in wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert [(w.text, w.start, w.end) for w in ours.words] == [
            (w.text, w.start, w.end) for w in theirs.words
        ]
        confidences = ([word.confidence for word in x.words] for x in (ours, theirs))
        np.testing.assert_allclose(*confidences, atol=1e-3)
