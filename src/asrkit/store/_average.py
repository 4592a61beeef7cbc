"""The mean of several models' weights."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from asrkit import __version__
from asrkit._ledger import RecordedOutput
from asrkit.config import differences
from asrkit.errors import ConfigError, ModelError
from asrkit.models import Spec, with_defaults
from asrkit.pretrained import StoredModel
from asrkit.store._folder import SETTINGS, write_model_files
from asrkit.store._loading import read_model
from asrkit.store._provenance import as_base, weights_digest

Source = str | os.PathLike[str]

# Settings that act only in training or in a search. Weights mean the same whatever these are.
_INCIDENTAL = frozenset(
    """
    dropout loss_weight label_noise label_smoothing intermediate_layers intermediate_weight consistency_weight
    band_width simple_weight label_only_scale pruned_warmup_steps predictor_drop_share sigma unmasked_dims
    prompt
    """.split()  # noqa: SIM905
)
_LEAST_COSINE = 0.1  # Weights from different random starts have about 0.


class _ModelOutput(RecordedOutput):
    manifest, error = SETTINGS, ModelError


def average_models(
    sources: Sequence[Source], out: Source, *, overwrite: bool = False, trust_code: bool = False
) -> None:
    """Write a model folder with the mean weights of `sources`, and the settings of the first.

    Args:
        sources: Checkpoints, model folders, run folders or Hugging Face ids, which share their architecture,
            their vocabulary and their start.
        overwrite: Replace a model at `out` that is not the mean of the same ones.
    """
    if len(sources) < 2:
        raise ConfigError("An average needs at least two models. For a run, give RUN/checkpoints/step-*.")
    output = _ModelOutput(out, is_folder=True, overwrite=overwrite)
    if any(os.path.realpath(os.path.expanduser(source)) == str(output.path) for source in sources):
        raise ConfigError(f"{out} is one of the models to average. Choose another folder for the result.")
    output.check()
    first, *others = models = [read_model(source, trust_code=trust_code) for source in sources]
    for source, model in zip(sources[1:], others, strict=True):
        if cause := _obstacle(first, model):
            raise ModelError(f"{source} cannot be averaged with {sources[0]}: {cause}. Leave it out.")

    output.inputs["models"] = sorted(weights_digest(model.weights) for model in models)
    output.check()
    weights = {name: _mean(model.weights[name] for model in models) for name in first.weights}
    provenance: dict[str, Any] = {
        "average_of": [
            as_base(source, model.provenance) for source, model in zip(sources, models, strict=True)
        ],
        "versions": {"asrkit": __version__},
        "weights": weights_digest(weights),
    }
    provenance["average_of"][0] |= first.provenance or {}  # With its settings.
    longest = max((model.longest_seconds or 0 for model in models), default=0) or None
    with output.writing() as aside:
        mean = dataclasses.replace(first, weights=weights, longest_seconds=longest, provenance=provenance)
        write_model_files(mean, aside)


def _mean(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Only one weight of each model is in memory at a time."""
    stacked = np.stack(list(arrays))
    return np.asarray(stacked.mean(0, np.float64), stacked.dtype)


def _obstacle(first: StoredModel, other: StoredModel) -> str | None:
    if other.tokenizer.pieces != first.tokenizer.pieces:
        sizes = f"{other.tokenizer.vocab_size:,} tokens against {first.tokenizer.vocab_size:,}"
        return f"it has another vocabulary ({sizes})"
    if other.spec.keys() != first.spec.keys():
        return f"its parts are {', '.join(other.spec)}, and not {', '.join(first.spec)}"
    for key, (wanted, found) in differences(*(_architecture(x.spec) for x in (first, other))).items():
        return f"its {key} is {found}, and not {wanted}"
    sums = np.zeros(3)
    for name in (name for name in first.weights if name.startswith("encoder/") and name.endswith("kernel")):
        a, b = first.weights[name].ravel(), other.weights[name].ravel()
        sums += [a @ b, a @ a, b @ b]
    if sums[0] < _LEAST_COSINE * np.sqrt(sums[1] * sums[2]):
        return "their weights are unrelated, as they are from different seeds, so the mean would be noise"
    return None


def _architecture(spec: Spec) -> Spec:
    """An imported model's spec leaves its defaults out."""
    parts = with_defaults(spec).items()
    return {name: {key: x for key, x in part.items() if key not in _INCIDENTAL} for name, part in parts}
