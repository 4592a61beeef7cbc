"""Whisper's decoder as graphs, which searches drive from the host.

Cross-attention keeps no keys or values. As in DeepSeek-V2's latent attention, each query is multiplied by its
head's key projection and attends to the encoder's output itself, and the value projection comes afterwards.
That is the same function, and a row takes `2 * layers` times less memory, so batches can be large, a row
can leave its batch cheaply, and the hypotheses of a beam share one copy.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.layers import Params, attend, dense, gelu, layer_norm, masked_softmax, split_heads, valid_frames
from asrkit.pretrained.whisper._decoder import WhisperDecoder
from asrkit.runtime import current_options, graph_options

_TOKENS_PER_RUN = 8


class Memory(NamedTuple):
    """What cross-attention reads for `B` windows."""

    encoded: tf.Tensor  # [B, T, D]
    lengths: tf.Tensor  # [B]
    projections: list[tf.Tensor]  # Each block's, [2 * H, D, d]: those of the keys, then those of the values.

    def rows(self, rows: Sequence[int]) -> "Memory":
        if list(rows) == list(range(len(self.lengths))):
            return self
        return Memory(tf.gather(self.encoded, rows), tf.gather(self.lengths, rows), self.projections)


Past = tuple[tf.Tensor, tf.Tensor]  # A block's self-attention keys and values, each [N, H, U, d].
Cache = list[Past]


class Advance(NamedTuple):
    hidden: tf.Tensor  # [N, U, D]: the last block's output.
    cache: Cache
    alignment: tf.Tensor  # [N, U, A, T]: the attention weights of the alignment heads.


class DecoderSteps:
    """Advances `N` sequences. Each of the `B` windows has `N / B` of them, one after another."""

    def __init__(self, head: WhisperDecoder, alignment_heads: Sequence[Sequence[int]]) -> None:
        self._head, self._alignment_heads = head, alignment_heads
        dtype, width, size = head.compute_dtype, head.blocks[0].memory_dim, head.dim // head.heads
        memory = Memory(
            tf.TensorSpec([None, None, width], dtype),
            tf.TensorSpec([None], tf.int32),
            [tf.TensorSpec([2 * head.heads, width, size], dtype)] * head.depth,
        )
        past = tf.TensorSpec([None, head.heads, None, size], dtype)
        cache = [(past, past)] * head.depth
        tokens, hidden = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, head.dim], dtype)
        self._run_specs = tf.TensorSpec([None], tf.int64), memory, cache, tf.TensorSpec([head.vocab_size])
        # XLA would compile again for each length.
        with graph_options(xla=False, target=current_options().target):
            self._advance = tf.function(self._read, autograph=False).get_concrete_function(
                tokens, memory, cache
            )
            self._logits = tf.function(self._score, autograph=False).get_concrete_function(hidden)

    def memory(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Memory:
        """For an encoder's output, with the decoder's current weights."""
        head = self._head
        kernels = (block.params()["cross_attention"]["memory"]["kernel"] for block in head.blocks)
        by_head = [
            split_heads(tf.cast(kernel[None], head.compute_dtype), 2 * head.heads)[0] for kernel in kernels
        ]
        return Memory(tf.cast(encoded, head.compute_dtype), tf.cast(lengths, tf.int32), by_head)

    def advance(self, tokens: np.ndarray, memory: Memory, cache: Cache | None = None) -> Advance:
        """Read tokens `[N, U]`, after those in `cache`."""
        if cache is None:
            head = self._head
            empty = tf.zeros([len(tokens), head.heads, 0, head.dim // head.heads], head.compute_dtype)
            cache = [(empty, empty)] * head.depth
        return self._advance(tf.constant(tokens, tf.int32), memory, cache)

    def logits(self, hidden: tf.Tensor) -> np.ndarray:
        """`[N, D]` to float32 `[N, V]`, which the caller may change."""
        return self._logits(hidden).numpy()

    def run_greedily(
        self, tokens: Sequence[int], memory: Memory, cache: Cache, penalties: tf.Tensor
    ) -> tuple[np.ndarray, np.ndarray, Cache]:
        """Read `[N]` tokens, and go on by the likeliest for some steps, without the host.

        Args:
            penalties: `[V]`, added to the logits.

        Returns:
            The tokens `[N, K]`, of which the cache has all but the last, and their log probabilities.
        """
        labels, log_probs, cache = self._run(tf.constant(tokens, tf.int64), memory, cache, penalties)
        return labels.numpy(), log_probs.numpy(), cache

    @functools.cached_property
    def _run(self) -> Any:
        with graph_options(xla=False, target=current_options().target):
            return tf.function(self._likeliest, autograph=False).get_concrete_function(*self._run_specs)

    def _likeliest(self, tokens: tf.Tensor, memory: Memory, cache: Cache, penalties: tf.Tensor) -> Any:
        # Tokens are int64, since TensorFlow keeps int32 on the host.
        def turn(labels: tf.Tensor, log_probs: tf.Tensor, cache: Cache) -> Any:
            hidden, cache, _ = self._read(labels[:, -1:], memory, cache)
            scores = tf.nn.log_softmax(self._score(hidden[:, 0]) + penalties)
            labels = tf.concat([labels, tf.argmax(scores, 1)[:, None]], 1)
            log_probs = tf.concat([log_probs, tf.reduce_max(scores, 1, keepdims=True)], 1)
            return labels, log_probs, tf.nest.map_structure(tf.ensure_shape, cache, shapes[2])

        rows = tf.TensorShape([None, None])
        shapes = rows, rows, tf.nest.map_structure(lambda x: x.shape, cache)
        start = tokens[:, None], tf.zeros([tf.shape(tokens)[0], 0]), cache
        labels, log_probs, cache = tf.while_loop(
            lambda *_: True, turn, start, shapes, maximum_iterations=_TOKENS_PER_RUN
        )
        return labels[:, 1:], log_probs, cache

    def _score(self, hidden: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._head._output(self._head.params(), hidden), tf.float32)

    def _read(self, tokens: tf.Tensor, memory: Memory, cache: Cache) -> Advance:
        head, rows, count = self._head, tf.shape(tokens)[0], tf.shape(tokens)[1]
        positions = tf.shape(cache[0][0])[2] + tf.range(count)
        earlier = tf.range(positions[-1] + 1)[None, :] <= positions[:, None]
        audible = valid_frames(memory.lengths, tf.shape(memory.encoded)[1])[:, None, :]
        x = head._embed(head.params(), tokens, positions)
        run_block = tf.function(_block, autograph=False)  # One trace serves them all.
        after, alignment = [], []
        for layer, block in enumerate(head.blocks):
            x, past, weights = run_block(
                block.params(), x, cache[layer], earlier, memory.encoded, memory.projections[layer], audible
            )
            after.append(past)
            if heads := [index for place, index in self._alignment_heads if place == layer]:
                weights = tf.reshape(weights, [rows, count, head.heads, -1])
                alignment.append(tf.gather(weights, heads, axis=2))
        return Advance(x, after, tf.concat(alignment, 2))


def _block(
    p: Params,
    x: tf.Tensor,
    past: Past,
    earlier: tf.Tensor,
    encoded: tf.Tensor,
    projections: tf.Tensor,
    audible: tf.Tensor,
) -> tuple[tf.Tensor, Past, tf.Tensor]:
    attended, past = _self_attention(p["attention"], x, past, earlier)
    x += attended
    attended, weights = _cross_attention(p["cross_attention"], x, encoded, projections, audible)
    x += attended
    return x + _feed_forward(p["feed_forward"], x), past, weights


def _self_attention(p: Params, x: tf.Tensor, past: Past, earlier: tf.Tensor) -> tuple[tf.Tensor, Past]:
    keys, values = past
    projected = split_heads(dense(p["input"], layer_norm(p["norm"], x)), 3 * keys.shape[1])
    query, key, value = tf.split(projected, 3, 1)
    keys, values = tf.concat([keys, key], 2), tf.concat([values, value], 2)
    return dense(p["output"], attend(query, keys, values, earlier)), (keys, values)


def _cross_attention(
    p: Params, x: tf.Tensor, encoded: tf.Tensor, projections: tf.Tensor, audible: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The module's output `[N, U, D]`, and its weights `[B, N / B * U * H, T]`."""
    key_kernel, value_kernel = tf.split(projections, 2)
    heads, width, size = key_kernel.shape
    # The keys' bias moves all of a query's scores alike. The values' passes through an average unchanged.
    value_bias = tf.cast(p["memory"]["bias"][heads * size :], x.dtype)

    query = tf.reshape(dense(p["query"], layer_norm(p["norm"], x)) * size**-0.5, [-1, heads, size])
    query = _by_head(query, key_kernel, transpose_b=True)
    query = tf.reshape(query, [tf.shape(encoded)[0], -1, width])
    # With the large matrix on the left, a CPU need not repack it.
    scores = tf.linalg.matrix_transpose(tf.matmul(encoded, query, transpose_b=True))
    weights = masked_softmax(scores, audible)
    mean = tf.reshape(tf.matmul(weights, encoded), [-1, heads, width])
    attended = tf.reshape(_by_head(mean, value_kernel), tf.shape(x)) + value_bias
    return dense(p["output"], tf.ensure_shape(attended, x.shape)), weights


def _by_head(x: tf.Tensor, kernels: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """`[R, H, I]`, each head through its own matrix of `[H, I, O]`: `[R, H, O]`."""
    return tf.transpose(tf.matmul(tf.transpose(x, [1, 0, 2]), kernels, transpose_b=transpose_b), [1, 0, 2])


def _feed_forward(p: Params, x: tf.Tensor) -> tf.Tensor:
    return dense(p["contract"], gelu(dense(p["expand"], layer_norm(p["norm"], x))))
