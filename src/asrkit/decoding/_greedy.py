"""Batched greedy searches. They are graph code over dynamic shapes, so one trace serves every input."""

from typing import Any

import keras
import tensorflow as tf

from asrkit.decoding._labels import Labels
from asrkit.decoding._packing import pack
from asrkit.layers import State, scoped, unscoped, valid_frames
from asrkit.models import AttentionDecoder, CTCHead, Head, TDTHead, TransducerHead
from asrkit.runtime import current_options

MAX_LABELS_PER_FRAME = 10

# A transducer looks through a window of frames for its next label. A turn of that loop costs as much as
# about a million multiplications, so small joints and batches get wide windows.
_TURN_COST, _WINDOWS = 2**20, (8, 32)
_GPU_TURNS = 8  # Between two looks at whether every row has ended, each of which waits for the device.


def ctc_state(head: CTCHead, batch: tf.Tensor | int) -> State:
    return {"previous": tf.fill([batch], head.blank)}


def transducer_state(head: TransducerHead, batch: tf.Tensor | int) -> State:
    predicted, state = head.predict(tf.fill([batch], head.blank), head.initial_state(batch))
    return {"predicted": predicted, **scoped("predictor", state)}


def tdt_state(head: TDTHead, batch: tf.Tensor | int) -> State:
    """`ahead` is how far a row's last move reached into the frames that are yet to come."""
    return transducer_state(head, batch) | {"ahead": tf.zeros([batch], tf.int32)}


def _integers() -> tf.DType:
    """Those that a search counts in. On a GPU, TensorFlow does the arithmetic of int32 on the host."""
    return tf.int64 if current_options().for_gpu else tf.int32


def _best(logits: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.argmax(logits, -1, dtype), tf.reduce_max(tf.nn.log_softmax(logits), -1)


def _append(columns: tuple[tf.Tensor, ...], *values: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tuple(tf.concat([x, value[:, None]], 1) for x, value in zip(columns, values, strict=True))


def _loop(
    head: Head, going: Any, advance: Any, batch: tf.Tensor, variables: tuple, shapes: tuple
) -> tuple[Labels, Any]:
    """Run `advance(columns, *variables)`, which adds a column to the four arguments of `pack`.

    A turn after every row has ended must keep no label.
    """
    columns = tuple(tf.zeros([batch, 0], dtype) for dtype in (tf.bool, _integers(), _integers(), tf.float32))
    invariants = ((tf.TensorShape([None, None]),) * len(columns), *shapes)

    def several_turns(*before: Any) -> Any:
        return tf.while_loop(lambda *_: True, advance, before, invariants, maximum_iterations=_GPU_TURNS)

    body = several_turns if current_options().for_gpu else advance
    # The weights are read once, and not at every turn.
    with keras.StatelessScope([(weight, tf.convert_to_tensor(weight.value)) for weight in head.weights]):
        (kept, ids, frames, log_probs), *after = tf.while_loop(going, body, (columns, *variables), invariants)
    return pack(kept, tf.cast(ids, tf.int32), tf.cast(frames, tf.int32), log_probs), after


def ctc_step(head: CTCHead, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
    ids, log_probs = _best(head.logits(encoded), tf.int32)
    history, frames = tf.concat([state["previous"][:, None], ids], 1), tf.shape(ids)[1]
    kept = valid_frames(lengths, frames) & tf.not_equal(ids, head.blank) & tf.not_equal(ids, history[:, :-1])
    labels = pack(kept, ids, tf.zeros_like(ids) + tf.range(frames), log_probs)
    return labels, {"previous": tf.gather(history, lengths, batch_dims=1)}


def _after_labels(head: TransducerHead, ids: tf.Tensor, found: tf.Tensor, state: State) -> State:
    """The predictor's output and memory, once the rows that `found` a label have read it."""
    predicted, memory = head.predict(tf.cast(ids, tf.int32), unscoped("predictor", state))
    after = {"predicted": predicted, **scoped("predictor", memory)}
    return {name: tf.where(found[:, None], after[name], value) for name, value in state.items()}


def transducer_step(
    head: TransducerHead, encoded: tf.Tensor, lengths: tf.Tensor, state: State
) -> tuple[Labels, State]:
    """Each turn takes every row to its own next label, or past a window of blanks."""
    projected, batch, last = head.project(encoded), tf.shape(encoded)[0], tf.shape(encoded)[1] - 1
    width = tf.clip_by_value(
        _TURN_COST // (head.joint_dim * head.vocab_size) // tf.maximum(batch, 1), *_WINDOWS
    )
    integers = _integers()
    lengths, last, width = (tf.cast(x, integers) for x in (lengths, last, width))
    offsets = tf.range(width)

    def advance(columns: tuple, frame: tf.Tensor, at_frame: tf.Tensor, state: State) -> tuple:
        window = frame[:, None] + offsets
        heard = tf.gather(projected, tf.minimum(window, last), batch_dims=1)
        logits = head.join(heard, state["predicted"][:, None])
        speaks = tf.not_equal(tf.argmax(logits, -1, integers), head.blank) & (window < lengths[:, None])
        # A GPU has no minimum of int64.
        skipped = tf.cast(tf.reduce_min(tf.cast(tf.where(speaks, offsets, width), tf.float32), 1), integers)
        found, frame = skipped < width, frame + skipped
        ids, log_probs = _best(tf.gather(logits, tf.minimum(skipped, width - 1), batch_dims=1), integers)

        state = _after_labels(head, ids, found, state)
        at_frame = tf.where(skipped > 0, tf.zeros_like(at_frame), at_frame) + tf.cast(found, integers)
        full = tf.cast(at_frame >= (1 if head.monotonic else MAX_LABELS_PER_FRAME), integers)
        return _append(columns, found, ids, frame, log_probs), frame + full, at_frame * (1 - full), state

    def going(columns: tuple, frame: tf.Tensor, *_: Any) -> tf.Tensor:
        return tf.reduce_any(frame < lengths)

    zeros, row = tf.zeros([batch], integers), tf.TensorShape([None])
    shapes = {name: tf.TensorShape([None, value.shape[1]]) for name, value in state.items()}
    labels, (*_, state) = _loop(head, going, advance, batch, (zeros, zeros, state), (row, row, shapes))
    return labels, state


def tdt_step(head: TDTHead, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[Labels, State]:
    """Each turn makes one move in every row: its likeliest token, and its likeliest duration."""
    projected, batch, last = head.project(encoded), tf.shape(encoded)[0], tf.shape(encoded)[1] - 1
    integers = _integers()
    durations = tf.constant(list(head.durations), integers)
    lengths, last, ahead = (tf.cast(x, integers) for x in (lengths, last, state["ahead"]))

    def advance(columns: tuple, frame: tf.Tensor, at_frame: tf.Tensor, state: State) -> tuple:
        heard = tf.gather(projected, tf.minimum(frame, last), batch_dims=1)
        token_logits, duration_logits = head.join_with_durations(heard, state["predicted"])
        ids, log_probs = _best(token_logits, integers)
        duration = tf.gather(durations, tf.argmax(duration_logits, -1, integers))
        found = tf.not_equal(ids, head.blank) & (frame < lengths)

        may_stay = found & (at_frame + 1 < MAX_LABELS_PER_FRAME)
        duration = tf.where(may_stay, duration, tf.maximum(duration, 1))
        next_frame = tf.where(frame < lengths, frame + duration, frame)
        at_frame = tf.where(duration > 0, tf.zeros_like(at_frame), at_frame + 1)
        columns = _append(columns, found, ids, frame, log_probs)
        return columns, next_frame, at_frame, _after_labels(head, ids, found, state)

    def going(columns: tuple, frame: tf.Tensor, *_: Any) -> tf.Tensor:
        return tf.reduce_any(frame < lengths)

    predictor = {name: value for name, value in state.items() if name != "ahead"}
    shapes = {name: tf.TensorShape([None, value.shape[1]]) for name, value in predictor.items()}
    start, row = (ahead, tf.zeros([batch], integers), predictor), tf.TensorShape([None])
    labels, (frame, _, predictor) = _loop(head, going, advance, batch, start, (row, row, shapes))
    return labels, predictor | {"ahead": tf.cast(frame - lengths, tf.int32)}


def state_shapes(state: State) -> dict[str, tf.TensorShape]:
    """What stays fixed in an attention decoder's first state. An axis that starts empty is a cache's."""
    return {
        name: tf.TensorShape([None, *(size or None for size in x.shape[1:])]) for name, x in state.items()
    }


def attention_search(head: AttentionDecoder, encoded: tf.Tensor, lengths: tf.Tensor) -> Labels:
    memory, state = head.begin(encoded, lengths)
    batch, limits, shapes = tf.shape(encoded)[0], head.max_labels(lengths), state_shapes(state)

    def advance(columns: tuple, active: tf.Tensor, previous: tf.Tensor, state: State) -> tuple:
        logits, state = head.step(previous, memory, state)
        ids, log_probs = _best(logits, _integers())
        kept = active & tf.not_equal(ids, head.end)
        columns = _append(columns, kept, ids, -tf.ones_like(ids), log_probs)
        if not tf.executing_eagerly():  # There every size is known, that of a cache with a prompt in it too.
            state = {name: tf.ensure_shape(state[name], shape) for name, shape in shapes.items()}
        return columns, kept & (tf.shape(columns[0])[1] < limits), tf.cast(ids, tf.int32), state

    def going(columns: tuple, active: tf.Tensor, *_: Any) -> tf.Tensor:
        return tf.reduce_any(active)

    row = tf.TensorShape([None])
    return _loop(
        head, going, advance, batch, (limits > 0, tf.fill([batch], head.start), state), (row, row, shapes)
    )[0]
