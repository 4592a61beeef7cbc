"""Transcripts and errors in the forms of OpenAI's API."""

import zlib
from collections.abc import Sequence
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from asrkit.inference import Segment, Transcript
from asrkit.serving._limits import Refusal
from asrkit.serving._uploads import Order

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_SEEK_STEPS_PER_SECOND = 100


def response(transcript: Transcript, order: Order, piece_bytes: Sequence[bytes]) -> Response:
    match order.format:
        case "text":
            return PlainTextResponse(transcript.text + "\n")
        case "srt":
            return PlainTextResponse(transcript.as_srt())
        case "vtt":
            return PlainTextResponse(transcript.as_vtt())
        case "verbose_json":
            return JSONResponse(_verbose(transcript, order))
        case _:
            return JSONResponse(summary(transcript, order, piece_bytes))


def summary(transcript: Transcript, order: Order, piece_bytes: Sequence[bytes]) -> dict[str, Any]:
    """The `json` format, and the last event of a stream."""
    content: dict[str, Any] = {"text": transcript.text, "warnings": transcript.warnings}
    return content | {"logprobs": logprobs(transcript, piece_bytes)} if order.logprobs else content


def logprobs(transcript: Transcript, piece_bytes: Sequence[bytes]) -> list[dict[str, Any]]:
    return [
        {
            "token": piece_bytes[token].decode(errors="replace"),
            "bytes": list(piece_bytes[token]),
            "logprob": log_prob,
        }
        for word in transcript.words
        for token, log_prob in zip(word.tokens, word.log_probs, strict=True)
    ]


def usage(transcript: Transcript) -> dict[str, Any]:
    return {"type": "duration", "seconds": round(transcript.seconds, 3)}


def _verbose(transcript: Transcript, order: Order) -> dict[str, Any]:
    own = transcript.as_dict()
    if "word" in order.granularities and not transcript.has_word_times:
        own["warnings"].append("This model cannot time words, so there are only segments.")
    has_words = transcript.has_word_times and "word" in (order.granularities or ["word"])
    return {
        "text": own["text"],
        "language": own["language"] or order.language or "unknown",
        "duration": own["seconds"],
        "segments": [_segment(number, segment) for number, segment in enumerate(transcript.segments)],
        "words": own["words"] if has_words else None,
        "usage": usage(transcript),
        "warnings": own["warnings"],
    }


def _segment(number: int, segment: Segment) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.start * _SEEK_STEPS_PER_SECOND),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": segment.temperature,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        # With no detector, and a model that has no say on it, all audio is taken for speech.
        "no_speech_prob": segment.no_speech_prob or 0.0,
        "language": segment.language,
        "starts_turn": segment.starts_turn,
    }


def error_response(refusal: Refusal) -> Response:
    return JSONResponse({"error": refusal.as_dict()}, refusal.status, _HEADERS.get(refusal.status))
