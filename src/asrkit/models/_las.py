"""The Listen-Attend-Spell decoder (Chan et al. 2016); location-aware attention (Chorowski et al. 2015)."""

from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import (
    RNN,
    STATE_NAMES,
    Params,
    State,
    cell_step,
    dense,
    dropout,
    embed,
    fold,
    masked_softmax,
    one_of,
    recur,
    register,
    zero_padding,
)
from asrkit.models._attention import AttentionDecoder, prior_bias

_LOCATION_TAPS = 15


def _attend_once(
    p: Params, embedded: tf.Tensor, memory: State, state: State, cell: str, prior: float
) -> tuple[tf.Tensor, State]:
    """One step of the first recurrent layer and the attention. Gives that layer's output `[B, units]`."""
    names = [f"{cell}_0_{part}" for part in STATE_NAMES[cell]]
    x = tf.concat([embedded, state["context"]], -1)
    after = cell_step(p["rnn"], x, tuple(state[name] for name in names), cell)
    hidden = memory["keys"] + dense(p["query"], after[0])[:, None]
    if "location" in p:
        frames, reach = tf.shape(hidden)[1], _LOCATION_TAPS // 2
        padded = tf.pad(state["alignment"], [[0, 0], [reach, reach]])
        windows = [tf.slice(padded, [0, tap], [-1, frames]) for tap in range(_LOCATION_TAPS)]
        hidden += dense(p["location"], tf.stack(windows, -1))
    scores = tf.cast(dense(p["score"], tf.tanh(hidden))[:, :, 0], tf.float32)
    if prior:
        scores += prior_bias(memory["count"], state["position"][:, None], prior)[:, 0]
    alignment = tf.cast(masked_softmax(scores, memory["valid"]), hidden.dtype)
    context = tf.matmul(alignment[:, None], memory["values"])[:, 0]
    moved = {"context": context, "alignment": alignment, "position": state["position"] + 1}
    return after[0], dict(zip(names, after, strict=True)) | moved


def _teacher_forced_step(
    shared: Params, embedded: tf.Tensor, state: State, *, cell: str, prior: float
) -> State:
    return _attend_once(shared["params"], embedded, shared["memory"], state, cell, prior)[1]


@register
class LASDecoder(AttentionDecoder):
    """A recurrent decoder. The first layer steers the attention; the others, and the output, read its result.

    It takes `vocab_size`, `start`, `end`, and the settings of `model.attention` with `type: las`.
    """

    def __init__(
        self,
        *,
        cell: str = defaults.LAS.cell,
        layers: int = defaults.LAS.layers,
        units: int = defaults.LAS.units,
        embedding_dim: int = defaults.LAS.embedding_dim,
        attention: str = defaults.LAS.attention,
        attention_dim: int = defaults.LAS.attention_dim,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cell, self.units, self.embedding_dim, self.attention_dim = (
            cell,
            units,
            embedding_dim,
            attention_dim,
        )
        self.by_location = one_of("attention", attention, ("additive", "location")) == "location"
        self.rnns = [
            RNN(cell=cell, units=units, index=i, dtype=self.dtype_policy.name) for i in range(layers)
        ]

    def build(self, input_shape: Any) -> None:
        dim = input_shape[-1]
        self.add_embedding("embedding", self.vocab_size, self.embedding_dim, scale=1.0)
        for index, rnn in enumerate(self.rnns):
            rnn.build((None, None, (self.units if index else self.embedding_dim) + dim))
        self.add_dense("key", dim, self.attention_dim)
        self.add_param("attend/query/kernel", (self.units, self.attention_dim), "glorot_uniform")
        self.add_param("attend/score/kernel", (self.attention_dim, 1), "glorot_uniform")
        if self.by_location:
            self.add_param("attend/location/kernel", (_LOCATION_TAPS, self.attention_dim), "glorot_uniform")
        self.add_dense("output", self.units + dim, self.vocab_size)
        self._add_counter(dim)

    def begin(self, encoded: tf.Tensor, lengths: tf.Tensor) -> tuple[State, State]:
        """The state's `alignment` `[B, T]` holds the last step's attention weights."""
        encoded = zero_padding(tf.cast(encoded, self.compute_dtype), lengths)
        keys = dense(self.params()["key"], encoded)
        batch, frames = tf.shape(encoded)[0], tf.shape(encoded)[1]
        state = {
            "context": tf.zeros([batch, encoded.shape[-1]], encoded.dtype),
            "alignment": tf.one_hot(tf.zeros([batch], tf.int32), frames, dtype=encoded.dtype),
            "position": tf.zeros([batch]),
        }
        for rnn in self.rnns:
            state |= rnn.initial_state(batch)
        return {"keys": keys, "values": encoded, **self._memory_basics(encoded, lengths)}, state

    def step(self, labels: tf.Tensor, memory: State, state: State) -> tuple[tf.Tensor, State]:
        p = self.params()
        embedded = tf.cast(tf.gather(p["embedding"], labels), self.compute_dtype)
        first = {**p["attend"], "rnn": self.rnns[0].params()["forward"]}
        x, after = _attend_once(first, embedded, memory, state, self.cell, self.monotonic_prior)
        for rnn in self.rnns[1:]:
            x, own = rnn.step(tf.concat([x, after["context"]], -1), state)
            after |= own
        return tf.cast(dense(p["output"], tf.concat([x, after["context"]], -1)), tf.float32), after

    def _decode(
        self, encoded: tf.Tensor, lengths: tf.Tensor, inputs: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        p, first = self.params(), self.rnns[0]
        memory, state = self.begin(encoded, lengths)
        embedded = dropout(embed(p["embedding"], inputs, self.compute_dtype), self.dropout, seed)
        upper = tuple(rnn.name + "_" for rnn in self.rnns[1:])
        states = recur(
            _teacher_forced_step,
            {"params": {**p["attend"], "rnn": first.params()["forward"]}, "memory": memory},
            tf.transpose(embedded, [1, 0, 2]),
            {name: value for name, value in state.items() if not name.startswith(upper)},
            training=seed is not None,
            cell=self.cell,
            prior=self.monotonic_prior,
        )
        output, context = (tf.transpose(states[name], [1, 0, 2]) for name in (f"{first.name}_h", "context"))
        x, everything = tf.concat([output, context], -1), tf.fill(tf.shape(lengths), tf.shape(inputs)[1])
        for index, rnn in enumerate(self.rnns[1:], 1):
            y, _ = rnn(dropout(x, self.dropout, fold(seed, index)), everything, training=seed is not None)
            x = tf.concat([y, context], -1)
        return dense(p["output"], dropout(x, self.dropout, fold(seed, 0)))
