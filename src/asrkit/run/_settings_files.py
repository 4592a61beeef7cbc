"""config.yaml and plan.json: a run's settings, who chose each, and when any changed."""

import itertools
import json
import zlib
from pathlib import Path

from asrkit._console import log
from asrkit._files import write_json, write_text
from asrkit.config import dump_config
from asrkit.run._files import PLAN, writing
from asrkit.run._identity import Identity
from asrkit.run._migrations import is_released_config_file

_PLAN_VERSION = 1


def write_settings(identity: Identity) -> None:
    """A config.yaml that is the user's, or that they have edited, stays. The run's then lies beside it."""
    run_dir = identity.config.run_dir
    history = "".join(
        f"# Until step {each['at_step']}, {each['key']} was {json.dumps(each['old'])}.\n"
        for each in identity.changes
    )
    text = history + dump_config(identity.config)
    numbered = (f"config.resolved.{number}.yaml" for number in itertools.count(2))
    names = itertools.chain(["config.yaml", "config.resolved.yaml"], numbered)
    with writing(run_dir / "config.yaml"):
        path = next(run_dir / name for name in names if _is_replaceable(run_dir / name))
        if path.name != "config.yaml":
            log.info("config.yaml is not as a run wrote it, so it stays. The run's settings are in %s.", path)
        write_text(path, _heading(text.encode()) + text)
    plan = {"stated": dict(identity.stated.values), "choices": identity.choices, "changes": identity.changes}
    with writing(run_dir / PLAN):
        write_json(run_dir / PLAN, {"version": _PLAN_VERSION} | plan)


def _heading(content: bytes) -> str:
    return f"# Every setting of this run, as asrkit wrote it (checksum {zlib.crc32(content):08x}).\n"


def _is_replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    content = path.read_bytes()
    heading, _, rest = content.partition(b"\n")
    return heading + b"\n" == _heading(rest).encode() or is_released_config_file(content)
