"""Whisper's decoder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.layers import Params, State, embed, layer_norm, one_of, register
from asrkit.models import Exclusion, TransformerDecoder
from asrkit.text import Tokenizer

AUTO = "auto"
_SUPPRESSED = -1e9  # Finite, so that a search's arithmetic gives no NaN.


def _labels_for(frames: Any) -> Any:
    """Far more than speech takes, yet it soon stops a decoder that repeats itself."""
    return frames // 2 + 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompt:
    """The control tokens between `start` and the text, and the tokens that a search may not choose.

    Attributes:
        languages, tasks: Ids by name. Both are empty for an English-only model, whose prompt has neither.
        language: One of `languages`, or "auto" for the one that the model finds likeliest for each utterance.
        task: One of `tasks`.
        no_timestamps: The id that closes the prompt.
        suppressed, suppressed_first: Ids that are ruled out everywhere, and as the first label.
        no_speech: The id that follows `start` where nothing is said, if the model can be trusted on that.
        first_timestamp: The id of <|0.00|>, if the model can be trusted to write timestamps.
        alignment_heads: `[layer, head]` of each cross-attention head that follows the speech, if known.
    """

    no_timestamps: int
    languages: Mapping[str, int] = dataclasses.field(default_factory=dict)
    tasks: Mapping[str, int] = dataclasses.field(default_factory=dict)
    language: str = AUTO
    task: str = "transcribe"
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    no_speech: int | None = None
    first_timestamp: int | None = None
    alignment_heads: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        if self.languages:
            one_of("language", self.language, (AUTO, *self.languages))
            one_of("task", self.task, tuple(self.tasks))

    @property
    def length(self) -> int:
        return 3 if self.languages else 1


@register
class WhisperDecoder(TransformerDecoder):
    """A `TransformerDecoder` with learned positions, one table for input and output, and a prompt.

    Searches never see the prompt: `begin` reads it, and the first `step` reads its last token in place of
    `start`. Only `step` rules out the suppressed tokens; `logits` and the loss do not.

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
        if self.prompt and self.prompt.no_timestamps >= self.vocab_size:
            raise ValueError(f"Whisper's prompt has ids beyond the vocabulary of {self.vocab_size}")

    @classmethod
    def vocabulary_arguments(cls, tokenizer: Tokenizer) -> dict[str, Any]:
        return super().vocabulary_arguments(tokenizer) | {"prompt": None}  # Its ids are the old vocabulary's.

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
        too_fast = "more than 25 labels a second, which short-context Whisper would not write out"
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
        if self.prompt:
            # Unless the language is to be detected, nothing uses these projections and the graph drops them.
            opening = self._opening(self.prompt, *super().begin(tf.stop_gradient(encoded), lengths))
            closing = tf.fill(tf.shape(inputs[:, :1]), self.prompt.no_timestamps)
            inputs = tf.concat([opening, closing, inputs[:, 1:]], 1)
        x = self._transform(encoded, lengths, inputs, seed)
        return self._output(self.params(), x[:, self.prompt_length :])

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
