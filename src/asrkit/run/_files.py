"""What a run folder holds, and whether a folder is free to become one."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from asrkit.errors import RunError

METRICS, SKIPPED, HEARD = "metrics.jsonl", "skipped.jsonl", "heard.jsonl"
TRACKERS, PLAN = "trackers.json", "plan.json"
# What `init_from` and `model/` write for dev, as `asrkit compare` reads it.
DEV_START, DEV_BEST = "dev_at_start.jsonl", "dev_at_best.jsonl"
_REPLACED = METRICS, SKIPPED, HEARD, TRACKERS, PLAN, DEV_START, DEV_BEST, "status.json", "checkpoints/*step-*"


def check_is_free(run_dir: Path, *, has_our_status: bool) -> None:
    """Refuse a folder where a run would replace someone's files, or where a model would hide the run's."""
    if any(run_dir.glob("checkpoints/*step-*/training.safetensors")):
        return
    is_published = (run_dir / "config.json").exists() and any(run_dir.glob("*.safetensors"))
    if is_published or (run_dir / "model.json").exists():
        raise RunError(
            f"run_dir {run_dir} is a model folder, whose weights would be loaded in place of the run's. "
            "Choose another folder for the run."
        )
    taken = next((path for pattern in _REPLACED for path in run_dir.glob(pattern)), None)
    if taken and not has_our_status:
        raise RunError(
            f"run_dir {run_dir} holds no run, but has a {taken.relative_to(run_dir)}, which a run would "
            "replace. Move that, or choose another run_dir."
        )


def free_name(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}.{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())


@contextlib.contextmanager
def writing(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Name the file if the block fails with an OSError, or with one of `errors`."""
    named: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except named as error:
        raise RunError(
            f"{path} cannot be written: {getattr(error, 'strerror', None) or error}. Checkpoints are intact. "
            "Fix that, and run the same command again."
        ) from error
