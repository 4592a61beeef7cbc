"""From a multipart form to what it asks for, and from its file to samples."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import BinaryIO

import numpy as np
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from asrkit.audio import collect_warnings, stream_audio
from asrkit.errors import AudioError
from asrkit.serving._limits import STALLED_SECONDS, Limits, Refusal

_MOST_FIELDS, _FIELD_BYTES = 128, 1 << 16
_TIMED_FORMATS = "verbose_json", "srt", "vtt"
_FORMATS = "json", "text", *_TIMED_FORMATS


@dataclasses.dataclass(frozen=True)
class Order:
    """The fields of a form.

    Attributes:
        granularities: "word", "segment", both, or none if the client left that open.
        warnings: About fields that have no effect. Some clients always send them, so they are not refused.
    """

    file: BinaryIO
    format: str
    stream: bool
    granularities: list[str]
    logprobs: bool
    language: str | None
    prompt: str | None
    warnings: tuple[str, ...]

    @property
    def has_times(self) -> bool:
        return self.format in _TIMED_FORMATS


@contextlib.asynccontextmanager
async def read_order(request: Request, limits: Limits) -> AsyncIterator[Order]:
    """The body may neither stall nor outgrow the limit, whatever its headers said."""
    limits.check_size(int(request.headers.get("content-length", 0)), "file")
    size = 0

    async def receive() -> Message:
        nonlocal size
        try:
            message = await asyncio.wait_for(request.receive(), STALLED_SECONDS)
        except TimeoutError:
            raise Refusal(408, f"The upload stalled for {STALLED_SECONDS} s.") from None
        size += len(message.get("body", b""))
        limits.check_size(size, "file")
        return message

    limited = Request(request.scope, receive)
    async with limited.form(max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES) as form:
        yield _order(form)


def _order(form: FormData) -> Order:
    upload = form.get("file")
    if not isinstance(upload, UploadFile):
        raise Refusal(400, "Send the audio as the file `file` of a multipart form.", "file")
    languages = _texts(form, "language") or _texts(form, "languages")
    order = Order(
        file=upload.file,
        format=(_choices(form, "response_format", _FORMATS) or ["json"])[-1],
        stream="true" in _choices(form, "stream", ("true", "false")),
        granularities=_choices(form, "timestamp_granularities", ("word", "segment")),
        logprobs=bool(_choices(form, "include", ("logprobs",))),
        language=languages[0] if len(languages) == 1 else None,
        prompt=" ".join(_texts(form, "prompt")) or None,
        warnings=_unused(form, languages),
    )
    if order.stream and order.has_times:
        message = f"A stream carries only text, and no {order.format}. Leave out stream or response_format."
        raise Refusal(400, message, "stream")
    return order


def _unused(form: FormData, languages: list[str]) -> tuple[str, ...]:
    try:
        temperatures = list(map(float, _texts(form, "temperature")))
    except ValueError:
        raise Refusal(400, "temperature must be a number.", "temperature") from None
    warnings = []
    if any(temperatures):
        warnings.append("temperature is not used: the same audio always gives the same text.")
    if len(languages) > 1:
        warnings.append("languages is not used, as it names more than one.")
    if _texts(form, "keywords"):
        warnings.append("keywords is not used. To favour words, start the server with --hotwords.")
    return tuple(warnings)


def _texts(form: FormData, field: str) -> list[str]:
    """A field's values. Clients write a list as `field[]`, once for each."""
    texts = []
    for value in form.getlist(field) + form.getlist(f"{field}[]"):
        if isinstance(value, UploadFile):
            raise Refusal(400, f"{field} must be text, not a file.", field)
        texts += [value] if value else []
    return texts


def _choices(form: FormData, field: str, choices: tuple[str, ...]) -> list[str]:
    values = [text.lower() for text in _texts(form, field)]
    for value in values:
        if value not in choices:
            raise Refusal(400, f"{field} is {value!r}. Use one of: {', '.join(choices)}.", field)
    return values


def decode(
    file: BinaryIO, rate: int, track: int | None, limits: Limits, has_gone: Callable[[], bool]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The samples, and warnings about them. Block by block, since a small file may hold days of audio."""
    blocks, samples = [np.empty(0, np.float32)], 0
    try:
        with collect_warnings() as warnings:
            for block in stream_audio(file, sample_rate=rate, track=track, name="file"):
                blocks.append(block)
                samples += len(block)
                limits.check_seconds(samples / rate, "file")
                if has_gone():
                    raise ClientDisconnect
    except AudioError as error:
        raise Refusal(400, str(error), "file") from error
    for warning in warnings:
        if warning.kind == "huge_samples":
            raise Refusal(400, warning.message, "file")
    return np.concatenate(blocks), tuple(warning.message.removeprefix("file: ") for warning in warnings)
