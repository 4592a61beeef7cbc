"""`asrkit serve`."""

import importlib.util
import ipaddress
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit._extras import install_hint
from asrkit.cli import _recognition as shared
from asrkit.errors import ConfigError
from asrkit.serving import Limits

_NEEDED = "starlette", "uvicorn", "python_multipart", "websockets"


def serve(
    model: shared.ModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any that is free.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="ASRKIT_API_KEY", help="What clients must send as their key.")
    ] = None,
    is_open: Annotated[
        bool, typer.Option("--open", help="With no key, serve anyone who can reach --host.")
    ] = False,
    max_megabytes: Annotated[float, typer.Option(help="The largest request.")] = Limits.megabytes,
    max_seconds: Annotated[float, typer.Option(help="The longest audio.")] = Limits.seconds,
    max_queue: Annotated[
        int, typer.Option(help="The most requests and live streams at a time.")
    ] = Limits.queue,
    beam: shared.Beam = None,
    lm: shared.Lm = None,
    lm_weight: shared.LmWeight = None,
    word_bonus: shared.WordBonus = None,
    hotwords: shared.Hotwords = None,
    hotword_weight: shared.HotwordWeight = None,
    track: shared.Track = None,
    vad: shared.Vad = None,
    head: shared.Head = None,
    language: Annotated[
        str | None, typer.Option(help="For Whisper: that of requests that name none.")
    ] = None,
    task: shared.Task = None,
    piece_seconds: shared.PieceSeconds = None,
    trust_code: shared.TrustCode = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Transcribe files over HTTP, and live audio over a WebSocket, for OpenAI's clients."""
    _check_access(host, api_key, is_open)
    if not all(map(importlib.util.find_spec, _NEEDED)):
        raise ConfigError(
            f"Serving needs the `serve` extra, which is not installed. Run: {install_hint('serve')}"
        )
    import numpy as np
    import uvicorn

    from asrkit.serving import create_app

    limits = Limits(megabytes=max_megabytes, seconds=max_seconds, queue=max_queue)
    weights = {"lm_weight": lm_weight, "word_bonus": word_bonus, "hotword_weight": hotword_weight}
    search = shared.search_options(beam=beam, lm=lm, hotwords=hotwords, **weights)
    with _listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        _check_access(address, api_key, is_open)  # A hosts file may give localhost any address.
        recognizer = shared.load_recognizer(
            model,
            trust_code=trust_code,
            vad=vad,
            head=head,
            task=task,
            piece_seconds=piece_seconds,
            device=device,
            precision=precision,
        )
        app = create_app(
            recognizer,
            limits=limits,
            api_key=api_key,
            name=_name(model),
            track=track,
            language=language,
            **search,
        )
        # Graphs are traced, and a language model is read, before the first request has to wait for that.
        noise = np.random.default_rng(0).normal(0, 0.1, recognizer.sample_rate)
        recognizer.transcribe_batch([noise], recognizer.sample_rate, **search)
        url = f"http://[{address}]:{port}/v1" if ":" in address else f"http://{address}:{port}/v1"
        log.info("Serving %s at %s", model, url)
        log.info(
            "Limits: %g MB and %g s a request, %d requests at a time", max_megabytes, max_seconds, max_queue
        )
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws_max_size=round(max_megabytes * 1e6),
            ws_per_message_deflate=False,  # Audio hardly shrinks.
            ws_ping_timeout=None,  # A pong may wait behind much audio. A silent client is dropped anyway.
        )
        uvicorn.Server(config).run([listener])


def _name(model: str) -> str:
    """Clients are not told where on this machine a folder lies."""
    path = Path(model).expanduser()
    return Path(os.path.abspath(path)).name if path.exists() else model


def _check_access(host: str, api_key: str | None, is_open: bool) -> None:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:  # A name.
        is_loopback = host.lower() == "localhost"
    if not (is_loopback or api_key or is_open):
        raise ConfigError(
            f"--host {host!r} is not a loopback address and there is no key, so anyone who can reach it "
            "could use this server. Set $ASRKIT_API_KEY, or give --open if that is meant."
        )


def _listener(host: str, port: int) -> socket.socket:
    """It is bound before the model loads, so that a port in use shows at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from error
