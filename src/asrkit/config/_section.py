"""What all groups of settings share."""

import enum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
ImportPath = Annotated[str, Field(pattern=r"^[\w.]+[.:]\w+$")]


class Mark(enum.Enum):
    """What a setting is to a run. It stands in the field's annotation, and holds for all keys under it."""

    CHOSEN = enum.auto()  # If it is not set, the plan chooses it from the model, the data and the devices.
    DEFINES_RUN = enum.auto()  # With another value it is another run, which cannot be resumed.
    PLANS_BATCHES = enum.auto()
    LENGTH = enum.auto()
    LOCAL = (
        enum.auto()
    )  # Of this start on this machine: a resume does not inherit it, and workers may differ.
    INPUT_PATH = enum.auto()
    OUTPUT_PATH = enum.auto()
    CORPUS_PATH = enum.auto()  # Or a corpus's name or URL.
    MODEL_PATH = enum.auto()  # Or a Hugging Face id.


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys. Attribute docstrings become the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class PartSettings(Section):
    dropout: Rate | None = None
    """This part's own rate, in place of `model.dropout`."""
