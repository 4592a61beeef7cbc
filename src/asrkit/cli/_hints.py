"""Commands to suggest, spelled so that they can be pasted."""

import shlex
import sys
from pathlib import Path


def command(*arguments: str) -> str:
    script = Path(sys.executable).with_name("asrkit")
    program = [short(script)] if script.exists() else [sys.executable, "-m", "asrkit"]
    return shlex.join([*program, *arguments])


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
