"""Training from Python. TensorFlow is imported only once the run folder is claimed and watched."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from asrkit._console import show_logs
from asrkit._tensorflow import import_quietly
from asrkit.cluster import find_cluster
from asrkit.config import Config, Stated, load_config
from asrkit.errors import ConfigError
from asrkit.run import Monitor, shared_settings
from asrkit.runtime import use_compile_cache
from asrkit.text import Tokenizer
from asrkit.training._callbacks import Callback, Run
from asrkit.training._language_model import add_language_model, check_text, is_wanted
from asrkit.training._trackers import all_callbacks

if TYPE_CHECKING:
    from asrkit.models import Objective, SpeechModel


def _monitor_for(config: Config) -> Monitor:
    cluster = find_cluster(config.cluster)
    return Monitor(
        config.run_dir,
        stall_warning_seconds=config.train.stall_warning_seconds,
        stall_limit_seconds=config.train.stall_limit_seconds,
        max_memory_share=config.train.max_memory_share,
        worker_index=cluster.index if cluster else 0,
    )


def train(
    config: Config | str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    *,
    callbacks: Sequence[Callback] = (),
    model: "SpeechModel | Callable[[Tokenizer], SpeechModel] | None" = None,
    tokenizer: Tokenizer | None = None,
    objective: "Objective | None" = None,
) -> Run:
    """Start or resume the run in `config.run_dir`, as `python -m asrkit.train` does.

    Args:
        config: Settings, a YAML file, or a recipe's name. With none, the overrides say everything. What
            they leave out is chosen for the model, the data and the devices.
        overrides: `key.path=value`, applied to the file or recipe.
        callbacks: They are called after those of the config.
        model: In place of the config's: a model, which is trained where it is, or a function that builds one
            for the run's tokenizer. On several GPUs give the function, so that each gets its own copy.
        tokenizer: In place of the one that the run would make. Give it with a model that is already built.
        objective: In place of the config's.

    Raises:
        AsrkitError: The settings, the data or the machine are at fault, or the run had to stop.
    """
    if not isinstance(config, Config):
        config = load_config(config, overrides)
    elif overrides:
        raise ConfigError("Overrides apply to a file or a recipe. Pass them to load_config instead.")
    show_logs()
    check_text(config)
    monitor = _monitor_for(config)
    with monitor, contextlib.ExitStack() as stack:
        with monitor.phase("starting TensorFlow"):
            use_compile_cache()
            import_quietly()
            from asrkit.runtime import start_runtime
            from asrkit.training._given import Given
            from asrkit.training._trainer import Trainer
        with monitor.phase("claiming the devices"):
            agreement = shared_settings(Stated.of(config))
            runtime = stack.enter_context(
                start_runtime(config.devices, config.cluster, agreement=agreement, run_dir=config.run_dir)
            )
        callbacks = all_callbacks(config, callbacks)
        run = Trainer(config, runtime, monitor, Given(model, tokenizer, objective), callbacks).train()
    if run.is_chief and is_wanted(run):
        run.language_model = add_language_model(run)
    return run
