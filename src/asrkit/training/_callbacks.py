"""Callbacks, and what they see of a run."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from asrkit.config import Config
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.models import SpeechModel
    from asrkit.shards import Shards
    from asrkit.training._language_model import LanguageModelGain


@dataclasses.dataclass
class Run:
    """What callbacks see, and what `train` returns.

    Attributes:
        config: Every setting, as it was resolved.
        model: The model in training, with its latest weights. The best is in `config.run_dir / "model"`.
        step: Updates done.
        best_score: The lowest dev error rate so far, by `train.metric`.
        should_stop: A callback sets this to end the run, with a last evaluation and checkpoint.
        is_chief: Whether this is the worker that writes the run folder.
        train_corpora, dev_corpora: What it learns from, and what it is scored on, less the guards.
        new_heads: The heads that had no trained weights, or got another vocabulary.
        language_model: Once `train` has returned: what an n-gram model adds, if one was tried.
    """

    config: Config
    model: "SpeechModel"
    tokenizer: Tokenizer
    step: int = 0
    best_score: float | None = None
    should_stop: bool = False
    is_chief: bool = True
    train_corpora: Sequence["Shards"] = dataclasses.field(default=(), repr=False)
    dev_corpora: Sequence["Shards"] = dataclasses.field(default=(), repr=False)
    new_heads: Sequence[str] = ()
    language_model: "LanguageModelGain | None" = None


class Callback:
    """Override what you need. Every worker calls its own callbacks, between updates.

    A number that a callback adds to `metrics` is logged with the rest, and `tf.summary` writes to the run's
    TensorBoard.
    """

    def on_start(self, run: Run) -> None:
        """Before the first update, of a new run or a resumed one."""

    def on_update(self, run: Run, metrics: dict[str, float]) -> None:
        """After each update, with its `loss`, the loss's terms, `gradient_norm` and `lr`.

        On a GPU, overriding this makes the host wait for each update. `on_log` costs nothing.
        """

    def on_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        """After each evaluation, with `dev_loss`, `dev_wer`, `dev_cer`, and the averaged weights' scores."""

    def on_log(self, run: Run, metrics: dict[str, float]) -> None:
        """With the values of each line of metrics.jsonl: means since the last line, or an evaluation's."""

    def on_error(self, run: Run, error: BaseException) -> None:
        """In place of `on_end`, if the run is stopped or fails after `on_start`."""

    def on_end(self, run: Run) -> None:
        """After the last checkpoint of a run that ended without an error."""
