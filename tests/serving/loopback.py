"""A real server on loopback, and the `openai` client for it. Stand-ins for networks hear tones exactly."""

import contextlib
import io
import socket
import threading
import time

import numpy as np
import openai
import soundfile
import uvicorn

from asrkit.decoding import Decoded
from asrkit.errors import ModelError
from asrkit.inference import Recognizer
from asrkit.inference._backend import Streamer
from asrkit.serving import create_app
from asrkit.serving._scheduler import Scheduler
from tests.inference.listener import FRAME, RATE, Listener
from tests.tiny import TOKENIZER


class Gated(Listener):
    """Each batch waits at `gate`. It fails on audio that is too loud."""

    def __init__(self, *, is_open=True):
        super().__init__()
        self.gate, self.batches = threading.Event(), []
        if is_open:
            self.gate.set()

    def greedy(self, audio, lengths):
        self.batches.append((lengths / RATE).tolist())
        assert self.gate.wait(60)
        if np.abs(audio).max() > 0.8:
            raise ModelError("Too loud.")
        return super().greedy(audio, lengths)


class Streaming(Gated):
    """It hears the same in chunks of 160 ms."""

    def streamer(self, chunk_frames):
        def step(audio, length, previous):
            if np.abs(audio).max() > 0.8:
                raise ModelError("Too loud.")
            heard, labels = self._hear(audio[:length]), Decoded()
            for label, frame in zip(heard.ids, heard.frames or (), strict=True):
                labels = labels if label == previous else labels.extended(label, -0.1, frame)
                previous = label
            return labels, previous

        return Streamer(4 * FRAME, None, step)


class Polyglot(Listener):
    """It takes a language, a task and a prompt, and keeps what it was told."""

    language, languages, tasks, context_limit = "en", ("en", "de"), ("transcribe", "translate"), 20

    def read(self, requests, search, scorer):
        self.told = requests[0].language, search.task, TOKENIZER.decode(requests[0].context)
        found = super().read(requests, search, scorer)
        return [heard._replace(language=requests[0].language) for heard in found]


def wav(audio, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, "FLOAT", format="WAV")
    return "a.wav", file.getvalue()


def hiss(seconds):
    """The stand-in for a model finds letters in it, and that for a detector no speech."""
    return np.random.default_rng(1).normal(0, 0.1, round(seconds * RATE)).astype(np.float32)


def plain_client(**options):
    return openai.DefaultHttpxClient(trust_env=False, **options)  # Never through a proxy.


def client_for(url):
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=plain_client())


def serving(network, vad="off", **options):
    return serving_recognizer(Recognizer(network, TOKENIZER, vad=vad), **options)


@contextlib.contextmanager
def serving_recognizer(recognizer, **options):
    app = create_app(recognizer, **options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with client_for(f"{url}/v1") as client, plain_client(base_url=url, timeout=60) as http:
                yield client, http
        finally:
            server.should_exit = True
            thread.join()


def ask(client, file, **fields):
    return client.audio.transcriptions.create(model="any", file=file, **fields)


def outcome(client, file, **fields):
    try:
        return ask(client, file, **fields).text
    except openai.APIStatusError as error:
        return error.status_code


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_queue(http, length):
    wait_until(lambda: http.get("/health").json()["queue"] == length)


def watch_clients(monkeypatch):
    """A list of the accounts that have asked for the model."""
    accounts, run = [], Scheduler.run

    def watched(self, account, step):
        accounts.extend([] if any(each is account for each in accounts) else [account])
        return run(self, account, step)

    monkeypatch.setattr(Scheduler, "run", watched)
    return accounts
