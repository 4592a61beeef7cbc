"""The `asrkit` command."""

from collections.abc import Sequence
from typing import NoReturn

from asrkit.cli._app import run

__all__ = ["main", "run_alone"]

# Each command is the function of its name, in this module of the package. --help lists them in this order.
_COMMANDS = {
    "train": "_train",
    "finetune": "_finetune",
    "transcribe": "_transcribe",
    "evaluate": "_evaluate",
    "align": "_align",
    "label": "_label",
    "serve": "_serve",
    "export": "_export",
    "average": "_average",
    "inspect": "_inspect",
    "prepare": "_prepare",
    "doctor": "_doctor",
    "compare": "_compare",
    "lm": "_lm",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `asrkit` on `arguments`, by default the process's own, and exit with its code."""
    run(_COMMANDS, arguments)


def run_alone(name: str, arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command as a program of its own, as `python -m asrkit.train` does."""
    run({name: _COMMANDS[name]}, arguments, alone=True)
