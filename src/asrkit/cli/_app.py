"""What every command shares: the global options, logging, and how errors end the process."""

import functools
import importlib
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NoReturn

import typer

import asrkit
from asrkit._console import console, show_logs
from asrkit.cli._stdout import checked_stdout
from asrkit.errors import AsrkitError

_INTERRUPTED, _PIPE_CLOSED = 128 + signal.SIGINT, 128 + 13  # As a shell reports these signals.


def run(commands: Mapping[str, str], arguments: Sequence[str] | None, *, alone: bool = False) -> NoReturn:
    words = _take_verbose(list(sys.argv[1:] if arguments is None else arguments))
    show_logs()

    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    if not alone:
        app.callback()(_global_options)
        words = words or ["--help"]
    for name in words[:1] if words and words[0] in commands else commands:
        module = importlib.import_module(f"asrkit.cli.{commands[name]}")
        app.command(name)(_before_typer(getattr(module, name)))
    try:
        with checked_stdout():
            # Calling `app` itself would replace Python's tracebacks with typer's.
            typer.main.get_command(app)(words, prog_name=None if alone else "asrkit")
    except AsrkitError as error:
        console.print("error: " + "\n".join(map(printable, str(error).split("\n"))), style="red")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        sys.exit(_PIPE_CLOSED)
    raise AssertionError("A command always ends in SystemExit.")


def printable(text: str) -> str:
    """Spell out control characters, which would otherwise be invisible or drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _take_verbose(words: list[str]) -> list[str]:
    """Act on `--verbose` wherever it stands among the options, and return the other words."""
    end = words.index("--") if "--" in words else len(words)
    if "--verbose" in words[:end]:
        os.environ["ASRKIT_VERBOSE"] = "1"
    return [word for word in words[:end] if word != "--verbose"] + words[end:]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"asrkit {asrkit.__version__}")
        raise typer.Exit


def _global_options(
    verbose: Annotated[bool, typer.Option("--verbose", help="Show TensorFlow's own messages.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train, run and score speech recognisers with TensorFlow 2 and Keras 3."""


def _before_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Catch the endings that typer would handle in ways of its own."""

    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
        except KeyboardInterrupt:
            console.print("Interrupted.")
            raise typer.Exit(_INTERRUPTED) from None
        except BrokenPipeError:  # As in `asrkit inspect --list | head`.
            raise typer.Exit(_PIPE_CLOSED) from None
        except EOFError as error:  # typer would take it for the end of a prompt, and print only "Aborted".
            raise RuntimeError(f"{command.__name__} read past the end of its input") from error

    return guarded
