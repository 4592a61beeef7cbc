"""Training from Python."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from asrkit._console import show_logs
from asrkit._tensorflow import import_quietly
from asrkit.cluster import find_cluster
from asrkit.config import Config, load_config
from asrkit.errors import ConfigError
from asrkit.runtime import use_compile_cache
from asrkit.text import Tokenizer
from asrkit.training._monitor import Monitor

if TYPE_CHECKING:
    from asrkit.models import SpeechModel


@dataclasses.dataclass
class Run:
    """What callbacks see, and what `train` returns.

    Attributes:
        model: The model in training, with its latest weights. The best is in `config.run_dir / "model"`.
        step: Updates done.
        best_score: The lowest dev error rate so far, by `train.metric`.
        should_stop: A callback sets this to end the run, with a last evaluation and checkpoint.
    """

    config: Config
    model: "SpeechModel"
    tokenizer: Tokenizer
    step: int = 0
    best_score: float | None = None
    should_stop: bool = False


class Callback:
    """Override what you need. Every worker calls its own callbacks, between updates."""

    def on_start(self, run: Run) -> None:
        """Before the first update, of a new run or a resumed one."""

    def on_update(self, run: Run, metrics: Mapping[str, float]) -> None:
        """After each update, with its `loss`, the loss's terms, `gradient_norm` and `lr`."""

    def on_evaluation(self, run: Run, metrics: Mapping[str, float]) -> None:
        """After each evaluation, with `dev_wer`, `dev_cer` and the same for the averaged weights."""

    def on_end(self, run: Run) -> None:
        """After the last checkpoint of a run that ended without an error."""


def train(
    config: Config | str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Start or resume the run in `config.run_dir`, as `python -m asrkit.train` does.

    Args:
        config: Settings, a YAML file, or a recipe's name.
        overrides: `key.path=value`, applied to the file or recipe.

    Raises:
        AsrkitError: The settings, the data or the machine are at fault, or the run had to stop.
    """
    if not isinstance(config, Config):
        config = load_config(config, overrides)
    elif overrides:
        raise ConfigError("Overrides apply to a file or a recipe. Pass them to load_config instead.")
    show_logs()
    cluster = find_cluster(config.cluster)
    monitor = Monitor(
        config.run_dir,
        stall_warning_seconds=config.train.stall_warning_seconds,
        stall_limit_seconds=config.train.stall_limit_seconds,
        max_memory_share=config.train.max_memory_share,
        worker_index=cluster.index if cluster else 0,
    )
    with monitor:
        with monitor.phase("starting TensorFlow"):
            use_compile_cache()
            import_quietly()
            from asrkit.training._launch import launch
        return launch(config, monitor, callbacks)
