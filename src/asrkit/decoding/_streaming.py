"""Greedy recognition of a stream as graph code: a chunk of samples and a state in, labels and a state out."""

import tensorflow as tf

from asrkit.decoding._labels import Labels
from asrkit.decoding._searches import searches_for
from asrkit.layers import State, scoped, unscoped
from asrkit.models import Head, SpeechModel


def streaming_obstacle(model: SpeechModel, head: Head) -> str | None:
    """Why the model cannot stream through this head, or `None` if it can."""
    if obstacle := model.encoder.streaming_obstacle() or model.frontend.streaming_obstacle():
        return obstacle
    obstacle = searches_for(head).streaming_obstacle()
    if obstacle and model.ctc is not None:
        return f"{obstacle}; its CTC head can (--head ctc)"
    return obstacle


def stream_state(model: SpeechModel, head: Head, batch: tf.Tensor | int) -> State:
    """The state before the first chunk: a flat dict of batch-first tensors whose shapes never change."""
    return {
        **scoped("frontend", model.frontend.initial_state(batch)),
        **scoped("encoder", model.encoder.stream_state(batch)),
        **scoped("search", searches_for(head).first_state(batch)),
    }


def stream_step(
    model: SpeechModel, head: Head, audio: tf.Tensor, lengths: tf.Tensor, state: State
) -> tuple[Labels, State]:
    """Recognise the next `[B, S]` samples. The labels count frames from the chunk's start.

    `S` is a whole number of encoder frames, known when tracing. Only a row's last chunk may be shorter.
    """
    features, lengths, frontend = model.frontend.step(audio, lengths, unscoped("frontend", state))
    features = tf.ensure_shape(features, [None, audio.shape[1] // model.frontend.hop, None])
    encoded, lengths, encoder = model.encoder.stream_step(features, lengths, unscoped("encoder", state))
    labels, search = searches_for(head).step(encoded, lengths, unscoped("search", state))
    return labels, scoped("frontend", frontend) | scoped("encoder", encoder) | scoped("search", search)
