"""The language model that lies in a model folder, with the weights that were tuned for it."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit._files import atomic_file, check_version, write_json
from asrkit.errors import ModelError
from asrkit.inference._backend import AUTO

OWN_LM, OWN_LM_RECORD, _VERSION = "lm.arpa.gz", "lm.json", 1


def own_lm_record(folder: Path) -> dict[str, Any] | None:
    """What was found out about a language model for the weights that `folder` now holds."""
    path = folder / OWN_LM_RECORD
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        check_version(path, record["version"], _VERSION, ModelError)
        record |= {key: float(record[key]) for key in ("lm_weight", "word_bonus")}
        record |= {"prompt": dict(record["prompt"]), "dev": dict(record["dev"]), "text": record["text"]}
        is_kept, is_current = record["kept"], record["model"] == _checksums(folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} cannot be read ({error!r}). Copy it again, or delete it.") from error
    if is_kept and not is_current:
        log.warning("%s was tuned for other weights, so it is used only if --lm names it.", folder / OWN_LM)
    return record if is_current else None


def own_lm_options(folder: Path, prompt: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `Search` that use the folder's language model, if it has one for this `prompt`."""
    record = own_lm_record(folder)
    if not record or not record["kept"]:
        return {}
    if any(tuned not in (AUTO, prompt.get(key, tuned)) for key, tuned in record["prompt"].items()):
        return {}
    if not (folder / OWN_LM).is_file():
        raise ModelError(f"{folder} has lost its {OWN_LM}. Copy it again, or delete {OWN_LM_RECORD} too.")
    return {
        "lm": folder.absolute() / OWN_LM,
        "lm_weight": record["lm_weight"],
        "word_bonus": record["word_bonus"],
        "beam": record.get("beam"),
    }


def write_own_lm(folder: Path, arpa: Path | None, record: dict[str, Any]) -> None:
    """With no `arpa`, only the record is kept, so that the trial is not made again."""
    if arpa:
        with atomic_file(folder / OWN_LM) as partial:
            shutil.copyfile(arpa, partial)
    header = {"version": _VERSION, "kept": arpa is not None, "model": _checksums(folder)}
    write_json(folder / OWN_LM_RECORD, header | record)


def _checksums(folder: Path) -> object:
    return json.loads((folder / "model.json").read_bytes()).get("checksums")
