"""A loss that asks for a transcript's words, and leaves their capitals and punctuation to the model.

Plain cross-entropy on transcripts that have neither would teach Whisper never to write them.
"""

import numpy as np
import tensorflow as tf

from asrkit.text import Tokenizer

_SENTENCE_ENDS = (b".", b"?", b"!")
_BETWEEN_WORDS = (*_SENTENCE_ENDS, b",", b";", b":", b'"', b' "', b'."', b',"', b'?"', b'!"')
_RULED_OUT = -1e9


class FreeStyle:
    """Any of a label's variants counts as right, and punctuation that could precede a word as not wrong."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.piece_bytes()
        ids = {piece: index for index, piece in enumerate(pieces)}
        self._variants = np.full((len(pieces), len(_SENTENCE_ENDS)), -1, np.int32)
        for index, piece in enumerate(pieces):
            others = [ids[other] for other in _variants(piece) if other in ids and other != piece]
            self._variants[index, : 1 + len(others)] = [index, *others]
        self._opens_word = np.array(
            [piece.startswith(b" ") and piece not in _BETWEEN_WORDS for piece in pieces]
        )
        self._without_punctuation = np.zeros(len(pieces), np.float32)
        self._without_punctuation[[ids[piece] for piece in _BETWEEN_WORDS if piece in ids]] = _RULED_OUT

    def cross_entropy(self, wanted: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """`[N]`, from ids `[N]` and logits `[N, V]`."""
        variants = tf.gather(self._variants, wanted)
        right = tf.gather(logits, tf.maximum(variants, 0), batch_dims=1)
        right = tf.where(variants >= 0, right, _RULED_OUT)
        opens_word = tf.gather(self._opens_word.astype(np.float32), wanted)
        considered = logits + opens_word[:, None] * self._without_punctuation
        return tf.reduce_logsumexp(considered, 1) - tf.reduce_logsumexp(right, 1)


def _variants(piece: bytes) -> tuple[bytes, ...]:
    if piece in _SENTENCE_ENDS:
        return _SENTENCE_ENDS
    text = piece.decode(errors="surrogateescape")
    if not text.startswith(" "):
        return ()
    return ((" " + text[1:2].swapcase() + text[2:]).encode(errors="surrogateescape"),)
