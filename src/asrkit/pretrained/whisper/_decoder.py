"""Whisper's decoder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.data import LabelFormat
from asrkit.layers import (
    Params,
    State,
    embed,
    layer_norm,
    probe,
    register,
    valid_frames,
    zero_padding,
)
from asrkit.models import Encoding, Exclusion, TransformerDecoder, clean_labels
from asrkit.pretrained.whisper._free_style import FreeStyle
from asrkit.pretrained.whisper._labels import Controls, WhisperLabels, read_controls
from asrkit.pretrained.whisper._prompt import AUTO, Prompt
from asrkit.runtime import cpu_form, current_options, inside_xla
from asrkit.text import Tokenizer

_SUPPRESSED = -1e9  # Finite, so that a search's arithmetic gives no NaN.


def _labels_for(frames: Any) -> Any:
    """100 a second: fast speech, in a script whose every character takes three tokens, stays below it."""
    return 2 * frames + 10


@register
class WhisperDecoder(TransformerDecoder):
    """A `TransformerDecoder` with learned positions, one table for input and output, and a prompt.

    Searches never see the prompt: `begin` reads it, and the first `step` reads its last token in place of
    `start`. Only `step` rules out the suppressed tokens; `logits` and the loss do not. The loss takes a
    row's language and timestamps from its labels, if `label_format` has put them there.

    Args:
        max_positions: The longest sequence, with `start` and the prompt.
        prompt: The fields of a `Prompt`. Its ids belong to the published vocabulary, so a new one has none.
    """

    _activation = "gelu"

    def __init__(
        self,
        *,
        max_positions: int = 448,
        prompt: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(label_smoothing=label_smoothing, **kwargs)
        self.max_positions, self.prompt = max_positions, Prompt(**prompt) if prompt else None
        self.prompt_length = self.prompt.length if self.prompt else 0
        self.label_limit = max_positions - self.prompt_length - 1
        self._arguments = kwargs | {"max_positions": max_positions, "label_smoothing": label_smoothing}
        self._prompt_fields = prompt
        self._free_style: FreeStyle | None = None
        if self.prompt and self.prompt.no_timestamps >= self.vocab_size:
            raise ValueError(f"Whisper's prompt has ids beyond the vocabulary of {self.vocab_size}")

    def get_config(self) -> dict[str, Any]:
        return self._arguments | super().get_config() | {"prompt": self._prompt_fields}

    def permit(self, sequences: Iterable[Sequence[int]]) -> None:
        """Stop suppressing what these sequences of labels need. Graphs traced earlier do not follow."""
        if self.prompt and self._prompt_fields:
            lists = self.prompt.still_suppressed([*ids, self.end] for ids in sequences)
            self._prompt_fields = {key: lists.get(key, x) for key, x in self._prompt_fields.items()}
            self.prompt = Prompt(**self._prompt_fields)

    @classmethod
    def vocabulary_arguments(cls, tokenizer: Tokenizer) -> dict[str, Any]:
        return super().vocabulary_arguments(tokenizer) | {"prompt": None}  # Its ids are the old vocabulary's.

    @classmethod
    def finetuned_arguments(cls, arguments: Mapping[str, Any], *, timestamps: bool) -> dict[str, Any]:
        if not (prompt := arguments.get("prompt")):
            return {}
        return {"prompt": prompt | {"first_timestamp": prompt["no_timestamps"] + 1 if timestamps else None}}

    def label_format(self, tokenizer: Tokenizer, *, timestamp_share: float = 0.0) -> LabelFormat | None:
        return WhisperLabels(tokenizer, self.prompt, timestamp_share) if self.prompt else None

    def leave_style_free(self, tokenizer: Tokenizer) -> None:
        self._free_style = FreeStyle(tokenizer)

    def prompt_options(self) -> dict[str, str]:
        if self.prompt is None:
            return {}
        return {"language": self.prompt.language if self.prompt.languages else "en", "task": self.prompt.task}

    def vocabulary_axes(self) -> dict[str, int]:
        return {"embedding": 0}

    def max_labels(self, frames: tf.Tensor) -> tf.Tensor:
        return tf.where(frames > 0, tf.minimum(_labels_for(frames), self.label_limit), 0)

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        reason = f"more labels than the {self.label_limit} that Whisper's decoder has positions for"
        too_fast = "more than 100 labels a second, which short-context Whisper would not write out"
        return [
            (labels > self.label_limit, reason, "cut them into shorter utterances"),
            (labels > _labels_for(frames), too_fast, "check them, or set finetune.short_context to false"),
        ]

    def _add_ends(self) -> None:
        self.add_embedding("embedding", self.vocab_size, self.dim, scale=0.02)
        self.add_embedding("positions", self.max_positions, self.dim, scale=0.02)

    def _embed(self, p: Params, labels: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        positions = tf.minimum(positions, self.max_positions - 1)  # Padding may run past the table.
        x = embed(p["embedding"], labels, "float32") + embed(p["positions"], positions, "float32")
        return tf.cast(x, self.compute_dtype)

    def _output(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        if x.shape.rank == 2:
            # A search's step has few rows. On a CPU, it is 2 to 4 times as fast with the table on the left.
            table = tf.cast(p["embedding"], x.dtype)
            return tf.transpose(tf.matmul(table, layer_norm(p["norm"], x), transpose_b=True))
        logits = self._scores(p, tf.reshape(x, [-1, self.dim]), p["embedding"])
        logits = tf.reshape(logits, tf.concat([tf.shape(x)[:-1], [self.vocab_size]], 0))
        logits.set_shape([*x.shape[:-1], self.vocab_size])
        return logits

    def _scores(self, p: Params, x: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """`[N, D]` against rows `[V, D]` of the embedding: `[N, V]`."""
        return tf.matmul(layer_norm(p["norm"], x), tf.cast(rows, x.dtype), transpose_b=True)

    def _detect_language(self, prompt: Prompt, memory: State, state: State) -> tf.Tensor:
        """`[B]`: the language token that is likeliest to follow `start`."""
        p, candidates = self.params(), tf.constant(list(prompt.languages.values()))
        x, _ = self._advance(tf.fill([tf.shape(memory["valid"])[0], 1], self.start), memory, state)
        return tf.gather(
            candidates, tf.argmax(self._scores(p, x[:, 0], tf.gather(p["embedding"], candidates)), 1)
        )

    def _opening(self, prompt: Prompt, memory: State, state: State) -> tf.Tensor:
        """`[B, prompt_length]`: `start`, and the prompt without its last token."""
        batch = tf.shape(memory["valid"])[:1]
        columns = [tf.fill(batch, self.start)]
        if prompt.languages:
            if prompt.language == AUTO:
                columns.append(self._detect_language(prompt, memory, state))
            else:
                columns.append(tf.fill(batch, prompt.languages[prompt.language]))
            columns.append(tf.fill(batch, prompt.tasks[prompt.task]))
        return tf.stack(columns, 1)

    def _decode(
        self, encoded: tf.Tensor, lengths: tf.Tensor, inputs: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        if not self.prompt:
            return super()._decode(encoded, lengths, inputs, seed)
        none = tf.zeros_like(inputs[:, 0])
        controls = Controls(language=none - 1, closing=none + self.prompt.no_timestamps, count=none)
        x = self._prompted(self.prompt, controls, encoded, lengths, inputs[:, 1:], seed)
        return self._output(self.params(), x[:, self.prompt_length :])

    def _prompted(
        self,
        prompt: Prompt,
        controls: Controls,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        text: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """The last block's output `[B, prompt_length + 1 + U, D]` for `start`, the prompt and `text`."""
        encoded = zero_padding(tf.cast(encoded, self.compute_dtype), lengths)
        # Unless the language is to be detected, nothing uses these projections and the graph drops them.
        opening = tf.unstack(
            self._opening(prompt, *super().begin(tf.stop_gradient(encoded), lengths)), axis=1
        )
        if prompt.languages:
            opening[1] = tf.where(controls.language >= 0, controls.language, opening[1])
        inputs = tf.concat([tf.stack([*opening, controls.closing], 1), text], 1)
        return self._transform(encoded, lengths, inputs, seed)

    def predictions(self, encoding: Encoding) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.prompt:
            return super().predictions(encoding)
        labels = clean_labels(encoding.labels, encoding.label_lengths, self.end, self.vocab_size)
        controls = read_controls(self.prompt, labels, self.end)
        text = controls.drop_from(labels, self.end)
        x = self._prompted(self.prompt, controls, encoding.encoded, encoding.lengths, text, None)
        logits = tf.cast(self._output(self.params(), x[:, self.prompt_length :]), tf.float32)
        return logits, encoding.label_lengths - controls.count + 1

    def _label_loss(
        self,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        labels: tf.Tensor,
        history: tf.Tensor,
        label_lengths: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        if not self.prompt:
            return super()._label_loss(encoded, lengths, labels, history, label_lengths, seed)
        p, controls = self.params(), read_controls(self.prompt, labels, self.end)
        x = self._prompted(
            self.prompt, controls, encoded, lengths, controls.drop_from(history, self.end), seed
        )
        wanted = tf.pad(controls.drop_from(labels, self.end), [[0, 0], [0, 1]], constant_values=self.end)
        is_real = valid_frames(tf.cast(label_lengths, tf.int32) - controls.count + 1, tf.shape(wanted)[1])

        def losses(states: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
            logits = tf.cast(self._scores(p, states, p["embedding"]), tf.float32)
            if self._free_style:
                return self._free_style.cross_entropy(ids, logits)
            return self._cross_entropy(ids[None], logits[None])[0]

        has_fixed_shapes = current_options().for_gpu or inside_xla()
        over_positions = _at_all_positions if has_fixed_shapes else _at_real_positions
        loss = over_positions(losses, probe(self, x[:, self.prompt_length :]), wanted, is_real)
        if self.prompt.languages and self.prompt.language == AUTO:
            loss += self._language_loss(self.prompt, x[:, 0], controls.language)
        return loss

    def _language_loss(self, prompt: Prompt, after_start: tf.Tensor, languages: tf.Tensor) -> tf.Tensor:
        """`[B]`: a model that detects languages goes on learning to, from the rows that name theirs."""
        p, candidates = self.params(), tf.constant(list(prompt.languages.values()))
        rows = embed(p["embedding"], candidates, "float32")
        log_probs = tf.nn.log_softmax(tf.cast(self._scores(p, after_start, rows), tf.float32))
        return -tf.reduce_sum(tf.where(tf.equal(languages[:, None], candidates), log_probs, 0.0), 1)

    def begin(self, encoded: tf.Tensor, lengths: tf.Tensor) -> tuple[State, State]:
        memory, state = super().begin(encoded, lengths)
        if self.prompt:
            _, state = self._advance(self._opening(self.prompt, memory, state), memory, state)
            # Searches take an axis of unknown size for one that grows.
            shape = [None, self.heads, None, self.dim // self.heads]
            state = {name: tf.compat.v1.placeholder_with_default(x, shape) for name, x in state.items()}
        return memory, state

    def step(self, labels: tf.Tensor, memory: State, state: State) -> tuple[tf.Tensor, State]:
        if not self.prompt:
            return super().step(labels, memory, state)
        first = tf.equal(self._position(state), self.prompt_length)
        logits, state = super().step(tf.where(first, self.prompt.no_timestamps, labels), memory, state)
        always = self._penalties(self.prompt.suppressed)
        at_first = self._penalties([*self.prompt.suppressed, *self.prompt.suppressed_first])
        return logits + tf.where(first, at_first, always), state

    def _penalties(self, ids: Sequence[int]) -> np.ndarray:
        return np.where(np.isin(np.arange(self.vocab_size), ids), _SUPPRESSED, 0).astype(np.float32)


PositionLosses = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # From `[N, D]` and ids `[N]` to `[N]`.


def _at_all_positions(
    losses: PositionLosses, x: tf.Tensor, wanted: tf.Tensor, is_real: tf.Tensor
) -> tf.Tensor:
    """`[B]`: the sums of the losses of `x` `[B, U, D]`, where `is_real` `[B, U]`."""
    flat = losses(tf.reshape(x, [-1, x.shape[-1]]), tf.reshape(wanted, [-1]))
    return tf.reduce_sum(tf.where(is_real, tf.reshape(flat, tf.shape(wanted)), 0.0), 1)


@cpu_form
def _at_real_positions(
    losses: PositionLosses, x: tf.Tensor, wanted: tf.Tensor, is_real: tf.Tensor
) -> tf.Tensor:
    """The same, with no output layer for padding. A GPU would have to wait for the count of positions."""
    places = tf.where(is_real)
    found = losses(tf.gather_nd(x, places), tf.gather_nd(wanted, places))
    return tf.reduce_sum(tf.scatter_nd(places, found, tf.shape(wanted, tf.int64)), 1)
