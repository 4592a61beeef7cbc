"""A model may write what it was taught."""

import keras
import numpy as np
import tensorflow as tf

from asrkit.pretrained import permit_transcripts, publish
from asrkit.store import load_model, read_model, save_model
from tests.store.checkpoints import CONTROLS, whisper, write

END, SPACE = CONTROLS["endoftext"], 220
SLASH, AT, BRACKET = (ord(sign) - ord("!") for sign in "/@(")


def published(folder):
    files = whisper()
    lists = {"suppress_tokens": [BRACKET, SLASH, AT], "begin_suppress_tokens": [SPACE, END]}
    files["generation_config.json"] |= lists
    return load_model(write(folder, files), language="en")


def ruled_out_first(head):
    memory, state = head.begin(tf.zeros([1, 3, head.dim]), tf.constant([3]))
    logits, _ = head.step(tf.constant([head.start]), memory, state)
    return np.flatnonzero(logits[0] < -1e8).tolist()


def test_only_what_the_transcripts_use_is_lifted_and_it_stays_so(tmp_path):
    model, tokenizer = published(tmp_path / "published")
    assert ruled_out_first(model.attention) == [BRACKET, SLASH, AT, SPACE, END]

    permit_transcripts(model, tokenizer, iter(["a/b", "ab @"]))
    assert ruled_out_first(model.attention) == [BRACKET, SPACE, END]
    permit_transcripts(model, tokenizer, ["", "é"])
    assert ruled_out_first(model.attention) == [BRACKET]

    save_model(model, tokenizer, tmp_path / "saved")
    generation = publish(read_model(tmp_path / "saved")).files["generation_config.json"]
    assert (generation["suppress_tokens"], generation["begin_suppress_tokens"]) == ([BRACKET], [])
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model.attention))
    assert copy.prompt.suppressed == [BRACKET] and copy.depth == model.attention.depth
