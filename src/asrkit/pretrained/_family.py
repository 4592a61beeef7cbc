"""What a family of published checkpoints provides, and the table of families."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from asrkit.layers import Module
from asrkit.models import PARTS, Spec, SpeechModel
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._publication import Publication, other_formats, unpublishable
from asrkit.pretrained._tuning import Advice, Situation
from asrkit.pretrained._weight_names import Link
from asrkit.text import Tokenizer


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model that has been read but not built. Its weights may be read from disk at each look-up.

    Attributes:
        family: That of the published checkpoint which its encoder's weights descend from, if any. Its layers
            do not tell: a model with a family's layers may have been trained from scratch.
        provenance: Where it came from, as plain data.
    """

    spec: Spec
    weights: Mapping[str, np.ndarray]
    tokenizer: Tokenizer
    longest_seconds: float | None = None
    family: str | None = None
    provenance: dict[str, Any] | None = None


class Family(ABC):
    """One architecture, as the transformers package publishes it.

    Attributes:
        name: The `type` of its parts in a model folder.
        model_types: What config.json calls its checkpoints; by default `name`.
        title: What messages call it.
        parts: Its own layers, by their place in a model.
        options: The keyword options of `load_model` that are its own.
        learns_any_script: Whether it is the start to recommend for a script that other models cannot write.
    """

    name: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]] = ()
    title: ClassVar[str]
    parts: ClassVar[Mapping[str, type[Module]]]
    options: ClassVar[tuple[str, ...]] = ()
    learns_any_script: ClassVar[bool] = False

    @abstractmethod
    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel: ...

    @abstractmethod
    def weight_names(self, spec: Spec) -> list[Link]:
        """The table between the weights of the model that `spec` describes and the published tensors."""

    def has_weights_by_language(self, checkpoint: PublishedCheckpoint) -> bool:
        """If so, the option `language` becomes `checkpoint.language`, for `read`."""
        return False

    def was_imported(self, spec: Spec) -> bool:
        """For folders that name no family: whether `spec` has an encoder that only `read` could give."""
        return spec["encoder"]["type"] == self.name

    def publish(self, stored: StoredModel) -> Publication:
        """The inverse of `read`, for a model with one head. Raises ModelError if that cannot be done."""
        raise unpublishable(f"asrkit only imports {self.title}", other_formats(stored.spec))

    def with_options(self, spec: Spec, source: object, options: Mapping[str, Any]) -> Spec:
        """`spec` with some of `self.options` set. Raises ConfigError if the model cannot take them."""
        return spec

    def permit(self, model: SpeechModel, tokenizer: Tokenizer, texts: Collection[str]) -> None:  # noqa: B027
        """Lift whatever keeps this family's parts of `model`, if it has any, from writing these texts."""

    def backend(self, head: Module) -> str | None:
        """The import path of the back end that decodes with `head`, if that needs this family's own."""
        return None

    def layout(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        """Which of its layers a run keeps, and which of those learn. The need for LoRA follows from that."""
        return ()

    def advise(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        """Settings for `asrkit finetune`, in place of its general ones."""
        return ()


FAMILIES: dict[str, Family] = {}


def register_family(cls: type[Family]) -> type[Family]:
    FAMILIES[cls.name] = cls()
    for place, part in cls.parts.items():
        PARTS[place][cls.name] = part
    return cls


def permit_transcripts(model: SpeechModel, tokenizer: Tokenizer, texts: Iterable[str]) -> None:
    """Let any model write what it is about to be taught, whatever its publisher ruled out.

    Call it before a search is traced. The model is saved and exported with the change.
    """
    distinct = set(texts)
    for family in FAMILIES.values():
        family.permit(model, tokenizer, distinct)


def backend_path(head: Module) -> str | None:
    """Of the back end that some family has for `head`. It builds on `asrkit.inference`, which lies above."""
    return next(filter(None, (family.backend(head) for family in FAMILIES.values())), None)


def publish(stored: StoredModel) -> Publication:
    """A model with one head as transformers saves it. Its layers choose the class there, not its origin."""
    family = FAMILIES.get(stored.spec["frontend"]["type"])
    if family is None:
        titles = ", ".join(sorted((each.title for each in FAMILIES.values()), key=str.lower))
        raise unpublishable(f"it is of no published family ({titles})", other_formats(stored.spec))
    return family.publish(stored)
