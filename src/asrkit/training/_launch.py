"""From claiming the devices to the start of the loop."""

import contextlib
import dataclasses
from collections.abc import Sequence

from asrkit._console import log
from asrkit._files import surviving_folder, write_text
from asrkit.config import Config, dump_config
from asrkit.data import TooMuchSkippedError
from asrkit.errors import RunError
from asrkit.runtime import Runtime, audit, can_audit, start_runtime
from asrkit.training._checkpoints import Checkpoint, Checkpoints, read_checkpoint
from asrkit.training._display import show_summary
from asrkit.training._health import early_warnings
from asrkit.training._identity import shared_settings
from asrkit.training._keeper import Keeper
from asrkit.training._loop import Loop
from asrkit.training._monitor import Monitor
from asrkit.training._preflight import first_split, preflight
from asrkit.training._progress import Progress
from asrkit.training._records import Records, write_skipped, writing
from asrkit.training._run import Callback, Run
from asrkit.training._setup import Setup, set_up
from asrkit.training._update import Updater


def launch(config: Config, monitor: Monitor, callbacks: Sequence[Callback]) -> Run:
    with contextlib.ExitStack() as stack:
        with monitor.phase("claiming the devices"):
            runtime = stack.enter_context(
                start_runtime(
                    config.devices, config.cluster, agreement=shared_settings(config), run_dir=config.run_dir
                )
            )
        with monitor.phase("looking for a checkpoint"):
            checkpoint = _find_checkpoint(config, runtime)
        setup = _set_up(config, runtime, monitor, checkpoint)
        updater = Updater(setup.model, setup.parameters, runtime, config)
        progress = _resume(checkpoint, setup, updater) if checkpoint else Progress()
        monitor.beat(progress.step)

        records = None
        if runtime.is_chief:
            with writing(config.run_dir / "config.yaml"):
                write_text(config.run_dir / "config.yaml", dump_config(config))
            records = Records(config.run_dir, progress.step if checkpoint else None)
            stack.callback(records.close)
        keeper = Keeper(config, runtime, monitor, setup, updater, progress, records)
        if checkpoint:
            keeper.resume()
        run = Run(config, setup.model, setup.tokenizer, progress.step, keeper.best_score)
        loop = Loop(run, runtime, monitor, setup.data, updater, progress, keeper, records, callbacks)

        if loop.is_over():
            log.info(
                "%s has finished, at step %d. To go on, raise train.max_steps%s.",
                config.run_dir,
                progress.step,
                " and train.patience" if keeper.out_of_patience else "",
            )
        else:
            split = first_split(config, runtime, setup, progress)
            show_summary(config, runtime, setup, split)
            for warning in early_warnings(config, setup):
                log.warning("%s", warning)
            with monitor.phase("trying the worst batches"):
                log.info("Trying the worst batches%s", ", and compiling for them" * config.train.xla)
                _warn_of_cpu_ops(config, runtime, updater)
                split = preflight(config, runtime, updater, setup.data, split)
                keeper.rehearse()
            with monitor.deferring_signals():
                loop.train(split)
        loop.finish()
        return run


def _find_checkpoint(config: Config, runtime: Runtime) -> Checkpoint | None:
    checkpoints = Checkpoints(config.run_dir, config.train.keep_checkpoints)
    newest = checkpoints.newest() if runtime.is_chief else None
    if name := runtime.gather(newest and newest.name)[0]:
        return read_checkpoint(checkpoints.folder / name)
    if surviving_folder(config.run_dir / "model").exists():
        raise RunError(
            f"{config.run_dir} holds a model but no checkpoint, and a new run would overwrite that model. "
            f"Choose a new run_dir; to start there from its weights, also set init_from={config.run_dir}."
        )
    return None


def _set_up(config: Config, runtime: Runtime, monitor: Monitor, checkpoint: Checkpoint | None) -> Setup:
    try:
        setup = set_up(config, runtime, monitor.phase, checkpoint)
    except TooMuchSkippedError as error:
        if runtime.is_chief:
            write_skipped(config.run_dir, error.skipped)
        raise TooMuchSkippedError(
            f"{error}\nThey are listed in {config.run_dir / 'skipped.jsonl'}."
        ) from error
    if runtime.is_chief:
        write_skipped(config.run_dir, setup.data.skipped)
    if setup.data.skipped:
        log.info("They are listed in %s.", config.run_dir / "skipped.jsonl")
    return setup


def _warn_of_cpu_ops(config: Config, runtime: Runtime, updater: Updater) -> None:
    if runtime.target == "gpu" and can_audit():
        graph = updater.accumulate_graph(updater.parameters.is_thawed(config.train.max_steps - 1))
        for finding in dict.fromkeys(map(str, audit(graph))):
            log.warning("%s.", finding)


def _resume(checkpoint: Checkpoint, setup: Setup, updater: Updater) -> Progress:
    updater.restore(checkpoint.arrays())
    progress = checkpoint.progress
    log.info("Resuming from step %d.", progress.step)
    if setup.plan_changed and progress.update_in_epoch:
        log.info("The batches are planned differently now, so the data goes on with the next epoch.")
        return dataclasses.replace(progress, epoch=progress.epoch + 1, update_in_epoch=0)
    return progress
