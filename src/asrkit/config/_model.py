"""Settings under `model`."""

from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from asrkit.config._parts import (
    ClassSettings,
    CTCSettings,
    CustomSettings,
    DecoderSettings,
    EncoderSettings,
    FrontendSettings,
    ParakeetFrontendSettings,
    TDTSettings,
    TransducerSettings,
)
from asrkit.config._section import Mark, Rate, Section

_Frontend = Annotated[
    FrontendSettings | ParakeetFrontendSettings | CustomSettings, Field(discriminator="type")
]
_Transducer = Annotated[TransducerSettings | TDTSettings, Field(discriminator="type")]


class ModelSettings(Section):
    """An encoder and its heads. What is left out comes from `init_from`, or is chosen for the data."""

    dropout: Annotated[Rate | None, Mark.CHOSEN] = None
    """One rate for every part that sets none. With `null`, the parts of `init_from` keep their own."""
    frontend: Annotated[_Frontend | None, Mark.CHOSEN] = None
    encoder: Annotated[EncoderSettings | None, Mark.CHOSEN] = None
    transducer: Annotated[_Transducer | None, Mark.CHOSEN] = None
    attention: DecoderSettings | None = None
    ctc: Annotated[CTCSettings | None, Mark.CHOSEN] = None
    heads: dict[str, ClassSettings] = Field(default_factory=dict)
    """Your own subclasses of `Head`, each under a name of your choice, with a `path` and `options`."""

    @property
    def head_names(self) -> list[str]:
        """The heads that these settings name."""
        return [*self.heads, *(name for name in ("transducer", "attention", "ctc") if getattr(self, name))]

    @model_validator(mode="before")
    @classmethod
    def _default_types(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key, default in (
                ("frontend", "log_mel"),
                ("encoder", "conformer"),
                ("transducer", "transducer"),
                ("attention", "transformer"),
            ):
                if isinstance(values.get(key), dict):
                    values = {**values, key: {"type": default, **values[key]}}
        return values

    @field_validator("heads")
    @classmethod
    def _heads_have_names_of_their_own(cls, heads: dict[str, ClassSettings]) -> dict[str, ClassSettings]:
        if taken := sorted(heads.keys() & {"frontend", "encoder", "transducer", "attention", "ctc"}):
            raise ValueError(f"{taken[0]} is the name of a built-in part; choose another")
        return heads
