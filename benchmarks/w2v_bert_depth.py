"""Which of w2v-BERT's blocks serves best: a linear CTC head on each, and its CER on other speakers.

python benchmarks/w2v_bert_depth.py TRAIN DEV --every 4
"""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from asrkit._tensorflow import import_quietly
from asrkit.corpora import read_corpus
from asrkit.scoring import Hypothesis, score
from asrkit.text import Normalizer, train_tokenizer

DEPTHS = 11, 12, 13, 14, 15, 16
EPOCHS, RATE, BLANK_LEAD = 12, 1e-3, 7


def hear(model, corpus, every):
    """Each utterance's text, and its frames at each depth, `[depths, T, D]`."""
    import tensorflow as tf

    from asrkit.runtime import graph_options

    @tf.function(input_signature=[tf.TensorSpec([1, None]), tf.TensorSpec([1], tf.int32)], autograph=False)
    def encode(audio, lengths):
        with graph_options(xla=True):
            states = model.hidden_states(audio, lengths)
        return tf.concat([x[:, : frames[0]] for x, frames in (states[depth - 1] for depth in DEPTHS)], 0)

    def states_of(audio):
        padded = np.pad(audio, (0, -len(audio) % 8000))  # So that XLA meets few shapes.
        return concrete(tf.constant(padded[None]), tf.constant([len(audio)])).numpy()

    utterances = list(read_corpus(corpus))[::every]
    waveforms, concrete = [each.load() for each in utterances], encode.get_concrete_function()
    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        frames = list(pool.map(states_of, waveforms))
    speed = sum(map(len, waveforms)) / 16000 / (time.perf_counter() - started)
    print(f"{corpus}: {len(frames)} utterances through {DEPTHS[-1]} blocks, at {speed:.1f} times real time")
    return [each.text for each in utterances], frames


def probe(train, dev):
    """The dev CER at each depth."""
    import keras
    import tensorflow as tf

    from asrkit.losses import ctc_loss
    from asrkit.runtime import graph_options

    (texts, frames), depths = train, len(DEPTHS)
    tokenizer = train_tokenizer(
        texts, kind="characters", normalizer=Normalizer(case="lower", punctuation="remove")
    )
    joined = np.concatenate(frames, 1)
    mean, deviation = joined.mean(1, keepdims=True), joined.std(1, keepdims=True)
    kernel = keras.Variable(np.zeros([depths, joined.shape[2], tokenizer.vocab_size], np.float32))
    # With no lead for the blank, a linear head settles on alignments that have hardly any.
    is_blank = np.arange(tokenizer.vocab_size) == tokenizer.blank
    bias = keras.Variable(np.tile(BLANK_LEAD * is_blank.astype(np.float32), [depths, 1, 1]))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(RATE, EPOCHS * len(texts)))

    def logits(x):
        return tf.matmul((x - mean) / deviation, kernel) + bias

    @tf.function(
        input_signature=[tf.TensorSpec([depths, None, joined.shape[2]]), tf.TensorSpec([None], tf.int32)]
    )
    def step(x, labels):
        lengths = tf.fill([depths], tf.shape(x)[1]), tf.fill([depths], tf.size(labels))
        with tf.GradientTape() as tape, graph_options(xla=False):
            loss = ctc_loss(logits(x), tf.tile(labels[None], [depths, 1]), *lengths, tokenizer.blank)
        optimizer.apply(tape.gradient(loss, [kernel, bias]), [kernel, bias])

    random = np.random.default_rng(0)
    for row in np.concatenate([random.permutation(len(texts)) for _ in range(EPOCHS)]):
        step(frames[row], np.array(tokenizer.encode(texts[row]), np.int32))
    heard = [[] for _ in DEPTHS]
    for text, x in zip(*dev, strict=True):
        for own, path in zip(heard, logits(x).numpy().argmax(2), strict=True):
            own.append(Hypothesis("", text, tokenizer.decode(label for label, _ in itertools.groupby(path))))
    return [score(own).cer for own in heard]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train")
    parser.add_argument("dev")
    parser.add_argument("--every", type=int, default=4, help="train on every nth utterance")
    parser.add_argument("--dev-every", type=int, default=1, help="score every nth utterance")
    options = parser.parse_args()
    import_quietly()
    from asrkit.store import load_model

    model, _ = load_model("facebook/w2v-bert-2.0")
    train, dev = (
        hear(model, options.train, options.every),
        hear(model, options.dev, options.dev_every),
    )
    print("| Blocks | " + " | ".join(map(str, DEPTHS)) + " |\n|---" + "|--:" * len(DEPTHS) + "|")
    print("| CER | " + " | ".join(f"{cer:.1%}" for cer in probe(train, dev)) + " |")


if __name__ == "__main__":
    main()
