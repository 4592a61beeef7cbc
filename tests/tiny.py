"""Tiny models of every family, and a batch for them."""

import keras
import numpy as np
import tensorflow as tf

import asrkit.pretrained  # noqa: F401  It registers Parakeet's front end.
from asrkit.data import Batch
from asrkit.models import build_model
from asrkit.text import train_tokenizer

TOKENIZER = train_tokenizer(["abc de"], kind="characters")

_CHEAP = {"subsampling_kind": "conv1d"}
_ZIPFORMER = {"type": "zipformer", "dims": 16, "feed_forward_dims": 16, "heads": 2, "kernel_sizes": 3}
_ZIPFORMER |= {
    "layers": 1,
    "query_dim": 4,
    "value_dim": 4,
    "position_dim": 8,
    "embedding_channels": [2, 4, 8],
}
ENCODERS = {
    "conformer": {"type": "conformer", "dim": 16, "layers": 2, "heads": 2, "kernel_size": 3},
    "causal": {"type": "conformer", "dim": 16, "layers": 1, "heads": 2, "kernel_size": 3, **_CHEAP}
    | {"causal": True, "chunk_sizes": [2, 3, 0], "left_context": 4},
    "fastconformer": {"type": "fastconformer", "dim": 16, "layers": 1, "heads": 2, "kernel_size": 3}
    | {"subsampling_channels": 8, "attention_context": 3},
    "zipformer": _ZIPFORMER | {"downsampling": [1, 2], "dims": [24, 16]},
    "causal_zipformer": _ZIPFORMER
    | {"downsampling": [2], "causal": True, "chunk_sizes": [4, 2, 0], "left_contexts": [4, 0]},
    "transformer": {"type": "transformer", "dim": 16, "layers": 1, "heads": 2, **_CHEAP},
    "lstm": {"type": "rnn", "layers": 2, "units": 16, "subsampling": 2, "time_reduction": [2], **_CHEAP},
    "bigru": {"type": "rnn", "cell": "gru", "layers": 1, "units": 16, "bidirectional": True, **_CHEAP}
    | {"projection": 12},
    "deepspeech": {"type": "deepspeech", "units": 16, "dense_layers": 1, "context": 2, "stride": 4},
}
_TRANSDUCER = {"type": "transducer", "predictor_dim": 16, "joint_dim": 16, "band_width": 3}
_LAS = {"type": "las", "units": 16, "embedding_dim": 8, "attention_dim": 8}
HEADS = {
    "ctc": ("ctc", {"type": "ctc"}),
    "lstm_transducer": ("transducer", _TRANSDUCER),
    "gru_transducer": ("transducer", _TRANSDUCER | {"predictor": "gru", "loss": "exact"}),
    "stateless_transducer": ("transducer", _TRANSDUCER | {"predictor": "stateless"}),
    "monotonic_transducer": ("transducer", _TRANSDUCER | {"monotonic": True}),
    "tdt": ("transducer", _TRANSDUCER | {"type": "tdt", "durations": [0, 1, 2], "activation": "relu"}),
    "las": ("attention", _LAS | {"monotonic_prior": 0.5}),
    "gru_las": ("attention", _LAS | {"cell": "gru", "layers": 1, "attention": "additive"}),
    "transformer": ("attention", {"type": "transformer", "dim": 16, "layers": 1, "heads": 2}),
}


def spec(encoder, *heads, dropout=0.0):
    frontend = "parakeet" if encoder == "fastconformer" else "log_mel"
    parts = {"frontend": {"type": frontend, "mels": 16}, "encoder": ENCODERS[encoder] | {"dropout": dropout}}
    for name, settings in map(HEADS.get, heads):
        parts[name] = settings | {"vocab_size": TOKENIZER.vocab_size, "dropout": dropout}
    return parts


def model(encoder, *heads, dropout=0.0, seed=0, **options):
    keras.utils.set_random_seed(seed)
    return build_model(spec(encoder, *heads, dropout=dropout), **options)


def speech(text, seed=0):
    """A tone for each character, 120 ms long, over a little noise."""
    time = np.arange(1920) / 16000
    tones = [np.sin(2 * np.pi * 450 * label * time) * np.hanning(1920) for label in TOKENIZER.encode(text)]
    audio = 0.3 * np.concatenate([np.zeros(500), *tones, np.zeros(300 + 37 * seed)])
    return (audio + np.random.default_rng(seed).normal(0, 0.003, len(audio))).astype(np.float32)


def batch(texts=("abc d", "ea", ""), *, rows=None, samples=12000, labels=6, garbage=False):
    """`texts` as tones, padded to a shape. Rows beyond them are filler."""
    rows = rows or len(texts)
    audio = np.full((rows, samples), np.nan if garbage else 0, np.float32)
    ids = np.full((rows, labels), 999 if garbage else 0, np.int32)
    audio_lengths, label_lengths = np.zeros((2, rows), np.int32)
    for row, text in enumerate(texts):
        wave, encoded = speech(text, len(text)), TOKENIZER.encode(text)
        audio[row, : len(wave)], audio_lengths[row] = wave, len(wave)
        ids[row, : len(encoded)], label_lengths[row] = encoded, len(encoded)
    real = np.arange(rows) < len(texts)
    seeds = np.array([sum(map(ord, text)) for text in texts] + [0] * (rows - len(texts)), np.int64)
    indices = np.where(real, np.arange(rows), -1)
    fields = audio, audio_lengths, ids, label_lengths, real.astype(np.float32), seeds, indices
    return Batch(*map(tf.constant, fields))
