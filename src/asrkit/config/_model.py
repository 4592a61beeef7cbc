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
from asrkit.config._section import Rate, Section


class ModelSettings(Section):
    """An encoder and its heads. What is left out comes from `init_from`, or else a Conformer-S transducer."""

    dropout: Rate = 0.1
    """One rate for the whole model, unless a part sets its own. It replaces the rate of `init_from`."""
    frontend: (
        Annotated[FrontendSettings | ParakeetFrontendSettings | CustomSettings, Field(discriminator="type")]
        | None
    ) = None
    encoder: EncoderSettings | None = None
    transducer: Annotated[TransducerSettings | TDTSettings, Field(discriminator="type")] | None = None
    attention: DecoderSettings | None = None
    ctc: CTCSettings | None = None
    heads: dict[str, ClassSettings] = Field(default_factory=dict)
    """Your own subclasses of `Head`, each under a name of your choice, with a `path` and `options`."""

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
