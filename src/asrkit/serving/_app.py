"""The routes."""

import dataclasses
import time
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from asrkit.inference import Recognizer
from asrkit.serving._engine import Engine
from asrkit.serving._files import FileRoute
from asrkit.serving._gate import Gate
from asrkit.serving._limits import Limits, Refusal
from asrkit.serving._realtime import converse
from asrkit.serving._responses import error_response


def create_app(
    recognizer: Recognizer,
    *,
    limits: Limits | None = None,
    api_key: str | None = None,
    name: str = "asrkit",
    track: int | None = None,
    **search: Any,
) -> Starlette:
    """An ASGI application with OpenAI's routes for transcription, translation, live audio and models.

    Args:
        api_key: What the `Authorization: Bearer` header must hold, on every route but `/health`.
        name: The model's id in `/v1/models`.
        track: The audio track to hear in each file, from 0; by default, the one that a player plays.
        search: Options of `asrkit.inference.Search`, for every request. A request's own `language` and
            `prompt` take the place of these.
    """
    limits = limits or Limits()
    gate, engine = Gate(api_key, limits.queue), Engine(recognizer, name, limits, search)
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "asrkit"}

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok", "queue": gate.admitted, "limits": dataclasses.asdict(limits)})

    async def models(request: Request) -> Response:
        gate.check_key(request)
        return JSONResponse({"object": "list", "data": [card]})

    async def model(request: Request) -> Response:
        gate.check_key(request)
        if request.path_params["name"] != name:
            raise Refusal(404, f"This server has one model, {name}.", "model")
        return JSONResponse(card)

    async def realtime(socket: WebSocket) -> None:
        try:
            with gate.place(socket):
                await converse(socket, engine)
        except Refusal as refusal:
            await socket.send_denial_response(error_response(refusal))

    routes = [
        Route("/v1/audio/transcriptions", FileRoute(gate, engine, track), methods=["POST"]),
        Route("/v1/audio/translations", FileRoute(gate, engine, track, translates=True), methods=["POST"]),
        WebSocketRoute("/v1/realtime", realtime),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _on_error, Refusal: _on_error})


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    assert isinstance(error, Refusal)
    return error_response(error)
