"""A SavedModel from waveforms to text."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from asrkit.decoding import Labels, greedy_search
from asrkit.export._graph_format import GraphFormat
from asrkit.export._signatures import Tensors, graph, save, streaming_signatures
from asrkit.inference import SAVEDMODEL, Manifest, write_manifest
from asrkit.models import SpeechModel
from asrkit.text import Tokenizer

# What `str.split` takes for white space.
_SPACES = r"[\t-\r\x1c-\x1f\x85\pZ]+"


class SavedModel(GraphFormat):
    name, entry_file = SAVEDMODEL, "saved_model.pb"

    def write(self, model: SpeechModel, tokenizer: Tokenizer, manifest: Manifest, path: Path) -> None:
        _save_graphs(model, tokenizer.piece_bytes(), manifest, path)
        write_manifest(path, manifest, tokenizer)


def spell(ids: tf.Tensor, lengths: tf.Tensor, piece_bytes: Sequence[bytes]) -> tf.Tensor:
    """`Tokenizer.decode` as graph code: `[B, U]` ids to `[B]` strings."""
    pieces = tf.where(tf.sequence_mask(lengths, tf.shape(ids)[1]), tf.gather(list(piece_bytes), ids), "")
    text = tf.strings.unicode_transcode(tf.strings.reduce_join(pieces, 1), "UTF-8", "UTF-8", errors="replace")
    return tf.strings.strip(tf.strings.regex_replace(text, _SPACES, " "))


def _save_graphs(model: SpeechModel, piece_bytes: Sequence[bytes], manifest: Manifest, folder: Path) -> None:
    head = model.heads[manifest.head]
    waveforms = {"audio": tf.TensorSpec([None, None]), "lengths": tf.TensorSpec([None], tf.int32)}

    def recognize(audio: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        tf.debugging.assert_equal(tf.size(lengths), tf.shape(audio)[0], "Give one length for each row.")
        fitting = (lengths >= 0) & (lengths <= tf.shape(audio)[1])
        tf.debugging.assert_equal(fitting, True, "Each length must lie between 0 and the width of audio.")
        if limit := manifest.max_samples:
            message = f"This model takes at most {limit / manifest.sample_rate:g} s. Cut the audio up."
            tf.debugging.assert_less_equal(lengths, limit, message)
        encoded, frames = model.encode(audio, lengths)
        labels = greedy_search(head, encoded, frames)
        text = spell(labels.ids, labels.lengths, piece_bytes)
        return {"text": text, **labels._asdict(), "encoded": encoded, "encoded_lengths": frames}

    shared = graph(recognize, **waveforms)  # So that the file holds the network once.

    def serve(audio: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        outputs = shared(audio, lengths)
        return {name: outputs[name] for name in ("text", *Labels._fields)}

    def details(audio: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        outputs = dict(shared(audio, lengths))
        if not head.has_frames and model.ctc is not None:  # It gives the words their times.
            outputs["ctc_log_probs"] = tf.nn.log_softmax(model.ctc.logits(outputs["encoded"]))
        return outputs

    def transcribe(audio: tf.Tensor) -> tf.Tensor:
        return shared(audio[None], tf.shape(audio))["text"][0]

    signatures = {"serving_default": graph(serve, **waveforms), "details": graph(details, **waveforms)}
    signatures |= streaming_signatures(model, head, piece_bytes, manifest.chunk_samples)
    save(signatures, folder, transcribe=graph(transcribe, audio=tf.TensorSpec([None])))
