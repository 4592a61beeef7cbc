"""The settings of a live stream, read and written as in OpenAI's Realtime API."""

import io
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
import soundfile
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from asrkit.serving._limits import Refusal

_SUBTYPES = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
_BETA_FORMATS = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}
_G711_RATE = 8000
_Milliseconds = Annotated[int, Field(ge=0, le=10_000)]


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Annotated[int, Field(ge=8000, le=192_000)] = 24_000

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"type": _BETA_FORMATS.get(value, value)} if isinstance(value, str) else value

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else _G711_RATE

    @property
    def sample_bytes(self) -> int:
        return 2 if self.type == "audio/pcm" else 1

    def decode(self, data: bytes) -> np.ndarray:
        layout = {"format": "RAW", "subtype": _SUBTYPES[self.type], "endian": "LITTLE", "channels": 1}
        return soundfile.read(io.BytesIO(data), dtype="float32", samplerate=self.sample_rate, **layout)[0]


class Transcription(BaseModel):
    language: str | None = None
    languages: list[str] | None = None
    prompt: str | None = None


class TurnDetection(BaseModel):
    """`semantic_vad` is taken too, and served by pauses. The session that is sent back says so."""

    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    prefix_padding_ms: _Milliseconds = 300
    silence_duration_ms: _Milliseconds = 500


def _at(name: str, beta_name: str) -> AliasChoices:
    return AliasChoices(AliasPath("audio", "input", name), beta_name)


class Session(BaseModel):
    """What is not here, such as `model` and `noise_reduction`, is not read."""

    format: Format = Field(default=Format(), validation_alias=_at("format", "input_audio_format"))
    transcription: Transcription | None = Field(
        default=None, validation_alias=_at("transcription", "input_audio_transcription")
    )
    turn_detection: TurnDetection | None = Field(
        default=TurnDetection(), validation_alias=_at("turn_detection", "turn_detection")
    )
    include: list[Literal["item.input_audio_transcription.logprobs"]] | None = None

    @property
    def language(self) -> str | None:
        """Of several that may be spoken, the model chooses."""
        stated = self.transcription or Transcription()
        languages = stated.languages or []
        return stated.language or (languages[0] if len(languages) == 1 else None)

    @property
    def prompt(self) -> str | None:
        return self.transcription.prompt if self.transcription else None

    def updated(self, stated: object) -> Self:
        """With what `stated` has in place of its own. The rest stays."""
        try:
            new = self.model_validate(stated)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(["session", *map(str, fault["loc"])])
            raise Refusal(400, f"{field}: {fault['msg']}.", field) from None
        changes = {name: getattr(new, name) for name in new.model_fields_set}
        for name in "transcription", "turn_detection":
            if (own := getattr(self, name)) and (change := changes.get(name)):
                changes[name] = own.model_copy(update=change.model_dump(exclude_unset=True))
        return self.model_copy(update=changes)

    def as_dict(self, model: str) -> dict[str, Any]:
        transcription = self.transcription or Transcription()
        turn_detection = self.turn_detection and {"type": "server_vad", **self.turn_detection.model_dump()}
        settings = {
            "format": self.format.model_dump(exclude=None if self.format.type == "audio/pcm" else {"rate"}),
            "transcription": {"model": model, **transcription.model_dump(exclude_none=True)},
            "turn_detection": turn_detection,
            "noise_reduction": None,
        }
        return {"type": "transcription", "audio": {"input": settings}, "include": self.include}
