"""Fetching a published checkpoint from Hugging Face into its usual cache."""

import json
import re
import time
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit.errors import ModelError

_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(@\w[\w./-]*)?", re.ASCII)
_SETTINGS = [
    "adapter_config.json",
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
# A cached model that lacks these still loads when the hub cannot be reached.
_OPTIONAL = ["special_tokens_map.json", "tokens.txt", "bpe.model"]
_WAITS = 1, 2, 4, 8, 16  # Seconds before each new try, unless the hub says how long.
_LONGEST_WAIT = 60
_TOO_MANY_REQUESTS = 429


def is_hub_id(text: str) -> bool:
    """Whether `text` reads `owner/name` or `owner/name@revision`, and is not a mistyped path.

    The names of the user's runs and models are not sent to the hub. So a name with no revision is a path
    where `owner` is a folder that holds such.
    """
    if (match := _ID.fullmatch(text)) is None:
        return False
    owner = Path(match[1]).parent
    if Path(text).exists() or (owner.name == "runs" and owner.is_dir()):
        return False
    return bool(match[2]) or not (any(owner.glob("*/model.json")) or any(owner.glob("*/model/model.json")))


def fetch_settings(model_id: str) -> Path:
    """The folder of the model's small files, which say whether its weights are worth downloading."""
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    shown = not are_progress_bars_disabled()
    if shown:
        disable_progress_bars()
    try:
        return _download(model_id, _SETTINGS + _OPTIONAL)
    finally:
        if shown:
            enable_progress_bars()


def fetch_files(model_id: str, folder: Path, names: list[str]) -> None:
    """Add whichever of `names` the model has to its `folder`, which is named after its commit."""
    _download(model_id, names, commit=folder.name)


def _download(model_id: str, names: list[str], commit: str | None = None) -> Path:
    from huggingface_hub import errors

    repository, _, revision = model_id.partition("@")
    try:
        return _snapshot(repository, commit or revision or None, names)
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
    except (OSError, errors.HTTPError, json.JSONDecodeError, UnicodeDecodeError) as error:
        cause, fix = _explain(error)
        if cached := _cached(repository, commit or revision or None, names):
            log.info("Hugging Face cannot be asked (%s), so the cached %s is used.", cause, model_id)
            return cached
        arguments = f"{repository} --revision {revision}" if revision else repository
        raise ModelError(
            f"{model_id} is not a folder here, and cannot be downloaded from Hugging Face ({cause}). "
            f"{fix}, or run `hf download {arguments} --local-dir FOLDER` elsewhere and give a copy of that "
            "folder."
        ) from error


def _snapshot(repository: str, revision: str | None, names: list[str]) -> Path:
    """It tries again while the hub says that there are too many requests."""
    from huggingface_hub import errors, snapshot_download

    waits = iter(_WAITS)
    while True:
        try:
            return Path(snapshot_download(repository, allow_patterns=names, revision=revision))
        except (OSError, errors.HTTPError) as error:
            if (refusal := _rate_limit(error)) is None or (wait := next(waits, None)) is None:
                raise
            asked = refusal.headers.get("Retry-After", "")
            wait = min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait
            log.info("Hugging Face has had too many requests (HTTP 429). Trying again in %d s.", wait)
            time.sleep(wait)


def _rate_limit(error: BaseException) -> Any:
    """The response behind `error`, if it is an HTTP 429."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((x for x in responses if x is not None and x.status_code == _TOO_MANY_REQUESTS), None)


def _cached(repository: str, revision: str | None, names: list[str]) -> Path | None:
    from huggingface_hub import errors, snapshot_download

    needed = [name for name in names if name not in _OPTIONAL]
    try:
        folder = snapshot_download(
            repository, allow_patterns=needed, revision=revision, local_files_only=True
        )
    except errors.LocalEntryNotFoundError:
        return None
    return Path(folder) if any(Path(folder, name).exists() for name in needed) else None


def _explain(error: Exception) -> tuple[str, str]:
    """The cause and the fix."""
    if _rate_limit(error) is not None:
        return "HTTP 429: too many requests", "Wait some minutes, sign in with `hf auth login`"
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        cause = "its address answers with something other than JSON, as a network's sign-in page does"
        return cause, "Check the network and HF_ENDPOINT"
    cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
    return cause, "Check the name and the network"
