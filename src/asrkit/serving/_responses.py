"""Transcripts and errors in the forms of OpenAI's API."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.responses import JSONResponse, PlainTextResponse, Response

from asrkit.inference import Transcript
from asrkit.serving._limits import Refusal

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ResponseFormat(NamedTuple):
    has_times: bool
    respond: Callable[[Transcript], Response]


def _json(transcript: Transcript) -> Response:
    return JSONResponse({"text": transcript.text, "warnings": transcript.warnings})


def _verbose_json(transcript: Transcript) -> Response:
    own = transcript.as_dict()
    return JSONResponse(
        {
            "text": own["text"],
            "language": own["language"],
            "duration": own["seconds"],
            "segments": [{"id": number, **segment} for number, segment in enumerate(own["segments"])],
            "words": own["words"] if transcript.has_word_times else None,
            "warnings": own["warnings"],
        }
    )


FORMATS = {
    "json": ResponseFormat(False, _json),
    "text": ResponseFormat(False, lambda transcript: PlainTextResponse(transcript.text + "\n")),
    "verbose_json": ResponseFormat(True, _verbose_json),
    "srt": ResponseFormat(True, lambda transcript: PlainTextResponse(transcript.as_srt())),
    "vtt": ResponseFormat(True, lambda transcript: PlainTextResponse(transcript.as_vtt())),
}


def error_response(refusal: Refusal) -> Response:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"message": str(refusal), "type": kind, "param": refusal.field, "code": None}
    return JSONResponse({"error": error}, refusal.status, _HEADERS.get(refusal.status))
