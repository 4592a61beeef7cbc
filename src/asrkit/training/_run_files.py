"""Finding what a run has written, without TensorFlow."""

import re
from pathlib import Path

# What `init_from` and `model/` write for dev, as `asrkit compare` reads it.
DEV_START, DEV_BEST = "dev_at_start.jsonl", "dev_at_best.jsonl"


def written_config(run_dir: Path) -> Path | None:
    """The file that `write_config` has written there, if any."""
    files = (run_dir / name for name in ("config.resolved.yaml", "config.yaml"))
    return next((file for file in files if file.is_file() and is_dumped_config(file.read_bytes())), None)


def is_dumped_config(content: bytes) -> bool:
    """Whether it is what a run writes: every setting, beginning with run_dir, and no comment."""
    sections = b"\nasserts: ", b"\nfinetune:\n", b"\ncluster:\n", b"\n  stall_limit_seconds: "
    is_complete = content.startswith(b"run_dir: ") and all(section in content for section in sections)
    return is_complete and not re.search(rb"^[^'\"\n]*(^|\s)#", content, re.MULTILINE)
