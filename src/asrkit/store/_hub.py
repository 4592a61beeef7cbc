"""Fetching a published checkpoint from Hugging Face into its usual cache."""

import re
from pathlib import Path

from asrkit.errors import ModelError

_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(@\w[\w./-]*)?", re.ASCII)
_SETTINGS = [
    "added_tokens.json",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors.index.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]


def is_hub_id(text: str) -> bool:
    """Whether `text` reads `owner/name` or `owner/name@revision`.

    A mistyped path, such as `runs/name` beside a `runs`, does not.
    """
    match = _ID.fullmatch(text)
    return match is not None and not Path(match[1]).parent.exists()


def fetch_settings(model_id: str) -> Path:
    """The folder of the model's small files, which say whether its weights are worth downloading."""
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    shown = not are_progress_bars_disabled()
    if shown:
        disable_progress_bars()
    try:
        return _download(model_id, _SETTINGS)
    finally:
        if shown:
            enable_progress_bars()


def fetch_files(model_id: str, folder: Path, names: list[str]) -> None:
    """Add whichever of `names` the model has to its `folder`, which is named after its commit."""
    _download(model_id, names, commit=folder.name)


def _download(model_id: str, names: list[str], commit: str | None = None) -> Path:
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = model_id.partition("@")
    try:
        return Path(snapshot_download(repository, allow_patterns=names, revision=commit or revision or None))
    except errors.RevisionNotFoundError as error:
        raise ModelError(
            f"{repository} has no revision {revision or 'main'!r}. After the @, give a branch, a tag, "
            "a commit, or refs/pr/NUMBER for a pull request."
        ) from error
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{model_id} is gated. Accept its terms on Hugging Face, and sign in with `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ModelError(
            f"{model_id} is neither a folder here nor a model on Hugging Face. Check the name; for a private "
            "model, sign in with `hf auth login`."
        ) from error
    except (OSError, errors.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        arguments = f"{repository} --revision {revision}" if revision else repository
        raise ModelError(
            f"{model_id} is not a folder here, and cannot be downloaded from Hugging Face ({cause}). Check "
            f"the name and the network, or run `hf download {arguments} --local-dir FOLDER` elsewhere and "
            "give a copy of that folder."
        ) from error
