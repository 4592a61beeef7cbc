"""`asrkit export`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit.cli import _recognition as shared
from asrkit.cli._options import OverwriteOption


class ExportFormat(enum.StrEnum):
    SAVEDMODEL, LITERT, ONNX, TRANSFORMERS = "savedmodel", "litert", "onnx", "transformers"


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model folder, a run folder or a Hugging Face id.")
    ],
    out: Annotated[Path, typer.Option(help="A file for litert and onnx, and otherwise a folder.")],
    form: Annotated[
        ExportFormat, typer.Option("--format", help="litert and onnx are for CTC and transducer heads.")
    ],
    overwrite: OverwriteOption = False,
    int8: Annotated[bool, typer.Option("--int8", help="For onnx and litert: 8-bit weights.")] = False,
    chunk_ms: shared.ChunkMs = None,
    check: Annotated[
        list[Path] | None,
        typer.Option(metavar="AUDIO", help="Also compare with the model on this recording. May be repeated."),
    ] = None,
    head: shared.Head = None,
    language: shared.Language = None,
    task: shared.Task = None,
    trust_code: shared.TrustCode = False,
) -> None:
    """Write a model for another runtime, and check that it gives the same results."""
    from asrkit._tensorflow import import_quietly

    import_quietly()
    from asrkit.errors import ModelError
    from asrkit.export import check_request, export_model
    from asrkit.inference import apparent_format
    from asrkit.store import load_model

    if apparent_format(Path(model).expanduser()):
        raise ModelError(f"{model} is already an export. Give the folder of the model that it was made from.")
    check_request(out, form.value, int8, overwrite)
    network, tokenizer = load_model(model, trust_code=trust_code, language=language, task=task)
    agreement = export_model(
        network,
        tokenizer,
        out,
        format=form.value,
        head=head,
        int8=int8,
        chunk_ms=chunk_ms,
        check=check or (),
        overwrite=overwrite,
    )
    log.info(
        f"On {agreement.waveforms} waveforms, the encoder's output is within {agreement.encoder_error:.1e} "
        f"of the model's, and {agreement.edits} of {agreement.labels} labels differ."
    )
    print(out)
