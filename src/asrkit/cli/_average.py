"""`asrkit average`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit._tensorflow import import_quietly
from asrkit.cli._app import printable
from asrkit.cli._hints import command
from asrkit.cli._options import OverwriteOption
from asrkit.cli._recognition import TrustCode


def average(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="Checkpoints, model folders, run folders or Hugging Face ids."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    overwrite: OverwriteOption = False,
    trust_code: TrustCode = False,
) -> None:
    """Average the weights of checkpoints or models that share their architecture and vocabulary."""
    import_quietly()
    from asrkit.store import average_models

    average_models(models, out, overwrite=overwrite, trust_code=trust_code)
    print(printable(str(out)))
    log.info(
        "That is the mean of %d models. Score it with:\n  %s",
        len(models),
        command("evaluate", str(out), "DEV"),
    )
