"""The routes, and the checks that a request passes before it reaches the model."""

import asyncio
import dataclasses
import hmac
from typing import Any, BinaryIO

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from asrkit._console import log
from asrkit.audio import collect_warnings, stream_audio
from asrkit.errors import AsrkitError, AudioError, ConfigError
from asrkit.inference import Recognizer
from asrkit.serving._batcher import Batcher, Job
from asrkit.serving._limits import Limits, Refusal
from asrkit.serving._responses import FORMATS, error_response

_STALLED_SECONDS = 60  # An upload holds a place in the queue.
_MOST_FIELDS, _FIELD_BYTES = 32, 1 << 16


def create_app(
    recognizer: Recognizer,
    *,
    limits: Limits | None = None,
    api_key: str | None = None,
    language: str | None = None,
    track: int | None = None,
    **search: Any,
) -> Starlette:
    """An ASGI application with `POST /v1/audio/transcriptions` and `GET /health`.

    Args:
        api_key: What a transcription's `Authorization: Bearer` header must hold.
        language: For requests that name none.
        track: The audio track to hear in each file, from 0; by default, the one that a player plays.
        search: Options of `asrkit.inference.Search`, for every request.
    """
    if api_key == "":
        raise ConfigError("The key is empty, and would let anyone in. Give one, or leave it out.")
    recognizer.check(language=language, **search)
    service = _Service(recognizer, limits or Limits(), api_key, language, track, search)
    routes = [
        Route("/v1/audio/transcriptions", service.transcriptions, methods=["POST"]),
        Route("/health", service.health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _on_http_error})


def _on_http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(Refusal(error.status_code, error.detail))


class _Service:
    def __init__(
        self,
        recognizer: Recognizer,
        limits: Limits,
        api_key: str | None,
        language: str | None,
        track: int | None,
        search: dict[str, Any],
    ) -> None:
        self._recognizer, self._limits, self._api_key = recognizer, limits, api_key
        self._language, self._track, self._search = language, track, search
        self._batcher, self._admitted = Batcher(recognizer), 0

    async def health(self, request: Request) -> Response:
        return JSONResponse(
            {"status": "ok", "queue": self._admitted, "limits": dataclasses.asdict(self._limits)}
        )

    async def transcriptions(self, request: Request) -> Response:
        try:
            self._check_headers(request)
            self._admitted += 1
            try:
                return await self._answer(request)
            finally:
                self._admitted -= 1
        except Refusal as refusal:
            return error_response(refusal)
        except ClientDisconnect:
            return error_response(Refusal(400, "The upload was cut short."))
        except AsrkitError as error:
            log.warning("A request failed: %s", error)
            return error_response(Refusal(500, str(error)))

    def _check_headers(self, request: Request) -> None:
        if self._api_key is not None:
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                key.encode("latin-1"), self._api_key.encode()
            ):
                raise Refusal(401, "The key is missing or wrong. Send it as `Authorization: Bearer KEY`.")
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._admitted >= self._limits.queue:
            raise Refusal(429, f"The queue is full, with {self._limits.queue} requests. Try again shortly.")

    def _check_size(self, size: int) -> None:
        if size > self._limits.megabytes * 1e6:
            message = f"The request is larger than the limit of {self._limits.megabytes:g} MB."
            raise Refusal(413, f"{message} Compress the audio, or send it in parts.", "file")

    async def _answer(self, request: Request) -> Response:
        async with self._limited(request).form(
            max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
        ) as form:
            upload, name = form.get("file"), _text(form, "response_format") or "json"
            if not isinstance(upload, UploadFile):
                raise Refusal(400, "Send the audio as the file `file` of a multipart form.", "file")
            if name not in FORMATS:
                message = f"response_format is {name!r}. Use one of: {', '.join(FORMATS)}."
                raise Refusal(400, message, "response_format")
            if (_text(form, "stream") or "false").lower() != "false":
                raise Refusal(400, "This server sends whole transcripts. Leave out stream.", "stream")
            language, search = self._options(form, FORMATS[name].has_times)
            unused = _unused_temperature(form)
            audio, of_audio = await run_in_threadpool(self._decode, upload.file)
        transcript = await self._batcher.transcribe(Job(audio, language, search))
        warnings = unused + of_audio + transcript.warnings
        return FORMATS[name].respond(dataclasses.replace(transcript, warnings=warnings))

    def _limited(self, request: Request) -> Request:
        """The same, but its body may neither stall nor outgrow the limit, whatever its headers said."""
        size = 0

        async def receive() -> Message:
            nonlocal size
            try:
                message = await asyncio.wait_for(request.receive(), _STALLED_SECONDS)
            except TimeoutError:
                raise Refusal(408, f"The upload stalled for {_STALLED_SECONDS} s.") from None
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return Request(request.scope, receive)

    def _options(self, form: FormData, has_times: bool) -> tuple[str | None, dict[str, Any]]:
        search = self._search | {"timestamps": "word" if has_times else "none"}
        if prompt := _text(form, "prompt"):
            search["prompt"] = prompt
            self._check("prompt", prompt)
        # Clients name a language as a matter of course. A model that has no choice of one needs no telling.
        language = _text(form, "language") if self._recognizer.languages else None
        if language:
            self._check("language", language)
        return language or self._language, search

    def _check(self, field: str, value: str) -> None:
        try:
            self._recognizer.check(**{field: value})
        except ConfigError as error:
            raise Refusal(400, str(error), field) from error

    def _decode(self, file: BinaryIO) -> tuple[np.ndarray, tuple[str, ...]]:
        """Block by block, since a small file may hold days of audio."""
        rate, blocks, samples = self._recognizer.sample_rate, [np.empty(0, np.float32)], 0
        try:
            with collect_warnings() as warnings:
                for block in stream_audio(file, sample_rate=rate, track=self._track, name="file"):
                    blocks.append(block)
                    samples += len(block)
                    if samples > self._limits.seconds * rate:
                        message = f"The audio is longer than the limit of {self._limits.seconds:g} s."
                        raise Refusal(413, f"{message} Send it in parts.", "file")
        except AudioError as error:
            raise Refusal(400, str(error), "file") from error
        for warning in warnings:
            if warning.kind == "huge_samples":
                raise Refusal(400, warning.message, "file")
        return np.concatenate(blocks), tuple(warning.message.removeprefix("file: ") for warning in warnings)


def _unused_temperature(form: FormData) -> tuple[str, ...]:
    """A warning, and no refusal, since some clients always send one."""
    try:
        temperature = float(_text(form, "temperature") or 0)
    except ValueError:
        raise Refusal(400, "temperature must be a number.", "temperature") from None
    return ("temperature is not used: the same audio always gives the same text.",) if temperature else ()


def _text(form: FormData, field: str) -> str | None:
    value = form.get(field)
    if isinstance(value, UploadFile):
        raise Refusal(400, f"{field} must be text, not a file.", field)
    return value
