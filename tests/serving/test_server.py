"""The `openai` client against a real server on loopback. A stand-in for the network hears tones exactly."""

import asyncio
import contextlib
import io
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import soundfile
import uvicorn

from asrkit.cli import _recognition, main
from asrkit.errors import ConfigError, ModelError
from asrkit.inference import Recognizer
from asrkit.serving import Limits, create_app
from asrkit.serving._batcher import Batcher, Job
from tests.inference.listener import RATE, Listener, random_words, say
from tests.store.checkpoints import whisper, write
from tests.tiny import TOKENIZER


class Gated(Listener):
    """It waits at `gate`, and fails on audio that is too loud."""

    def __init__(self):
        super().__init__()
        self.gate, self.batches = threading.Event(), []
        self.gate.set()

    def greedy(self, audio, lengths):
        self.batches.append(len(audio))
        assert self.gate.wait(60)
        if np.abs(audio).max() > 2:
            raise ModelError("Too loud.")
        return super().greedy(audio, lengths)


def wav(audio, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, "FLOAT", format="WAV")
    return "a.wav", file.getvalue()


def plain_client(**options):
    return openai.DefaultHttpxClient(trust_env=False, **options)  # Never through a proxy.


def client_for(url):
    return openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=plain_client())


@contextlib.contextmanager
def serving(network, **options):
    server = uvicorn.Server(
        uvicorn.Config(create_app(Recognizer(network, TOKENIZER), **options), log_config=None)
    )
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


def test_every_format_is_what_transcribe_gives(tmp_path, capsys, monkeypatch):
    file = wav(say(random_words(40, 0), {9: 30})[0])
    (tmp_path / "a.wav").write_bytes(file[1])
    monkeypatch.setattr(_recognition, "load_recognizer", lambda *_, **__: Recognizer(Listener(), TOKENIZER))

    def transcribed(form):
        with pytest.raises(SystemExit):
            main(["transcribe", "model", str(tmp_path / "a.wav"), "--format", form])
        return capsys.readouterr().out

    own = json.loads(transcribed("json"))
    assert own["text"].split() == random_words(40, 0)
    with serving(Listener()) as (client, _):
        for form in "text", "srt", "vtt":
            assert ask(client, file, response_format=form) == transcribed(form)
        plain, warm = (ask(client, file, language="en", temperature=heat) for heat in (0, 0.5))
        assert (plain.text, plain.warnings, warm.text) == (own["text"], [], own["text"])
        assert warm.warnings == ["temperature is not used: the same audio always gives the same text."]
        verbose = ask(client, file, response_format="verbose_json", timestamp_granularities=["word"])
    assert (verbose.text, verbose.duration) == (own["text"], own["seconds"])
    assert [word.to_dict() for word in verbose.words] == own["words"]
    assert [(x.text, x.start, x.end) for x in verbose.segments] == [
        (x["text"], x["start"], x["end"]) for x in own["segments"]
    ]


def test_each_of_many_requests_gets_its_own_answer_and_bad_audio_a_400():
    texts = [" ".join(random_words(1 + number % 5, number)) for number in range(200)]
    files = [wav(say(text.split())[0]) for text in texts]
    bad = [b"", b"not audio", files[0][1][:999], wav(np.full(99, np.nan))[1], wav(np.full(99, 1e30))[1]]
    for number in range(0, 200, 10):
        files[number], texts[number] = ("a.wav", bad[number // 10 % len(bad)]), 400
    with serving(Listener()) as (client, http), ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda file: outcome(client, file), files)) == texts
        assert http.get("/health").json()["queue"] == 0


def test_requests_that_wait_share_a_batch_and_one_too_many_is_refused_at_once(monkeypatch):
    network, file, arrived = Gated(), wav(say(["abc"])[0]), []
    transcribe = Batcher.transcribe
    monkeypatch.setattr(Batcher, "transcribe", lambda self, job: arrived.append(job) or transcribe(self, job))
    network.gate.clear()
    with serving(network, limits=Limits(queue=4)) as (client, _), ThreadPoolExecutor(4) as threads:
        answers = [threads.submit(outcome, client, file)]
        wait_until(lambda: network.batches)
        answers += [threads.submit(outcome, client, file) for _ in range(3)]
        wait_until(lambda: len(arrived) == 4)
        refused = outcome(client, file)
        network.gate.set()
        assert (refused, [each.result() for each in answers]) == (429, ["abc"] * 4)
    assert network.batches == [1, 3]


def test_a_request_that_fails_in_the_model_spoils_no_batch_mate():
    batcher, audio = Batcher(Recognizer(Gated(), TOKENIZER)), say(["abc"])[0]

    async def together():
        jobs = (Job(gain * audio, None, {}) for gain in (1, 10, 1))
        return await asyncio.gather(*map(batcher.transcribe, jobs), return_exceptions=True)

    first, failed, last = asyncio.run(together())
    assert (first.text, type(failed), last.text) == ("abc", ModelError, "abc")


def test_what_is_past_a_limit_or_cannot_be_done_is_refused_with_its_cause():
    file = wav(say(["abc"])[0])
    with serving(Listener(), limits=Limits(megabytes=0.2, seconds=3)) as (client, http):
        for sent, fields, status, cause in [
            (wav(np.zeros(60_000)), {}, 413, "limit of 0.2 MB"),
            (wav(np.zeros(4 * RATE)), {}, 413, "limit of 3 s"),
            (file, {"response_format": "xml"}, 400, "Use one of: json, text"),
            (file, {"prompt": "abc"}, 400, "give them as hotwords"),
            (file, {"stream": True}, 400, "whole transcripts"),
            (file, {"temperature": "hot"}, 400, "must be a number"),
        ]:
            with pytest.raises(openai.APIStatusError, match=cause) as caught:
                ask(client, sent, **fields)
            assert caught.value.status_code == status
        path, form = "/v1/audio/transcriptions", {"content-type": "multipart/form-data; boundary=b"}
        opening = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
        assert http.post(path, content=iter([opening, bytes(300_000)]), headers=form).status_code == 413
        assert http.post(path, content=b"no form", headers=form).status_code == 400
        assert http.post(path, json={}).json()["error"]["param"] == "file"
        assert http.get("/health").json() == {
            "status": "ok",
            "queue": 0,
            "limits": {"megabytes": 0.2, "seconds": 3, "queue": 32},
        }
        assert outcome(client, file) == "abc"


def test_the_track_that_the_server_was_given_is_heard():
    with serving(Listener(), track=1) as (client, _), pytest.raises(openai.BadRequestError, match="track"):
        ask(client, wav(say(["abc"])[0]))


def test_a_key_guards_transcriptions_and_not_the_health_route():
    file = wav(say(["abc"])[0])
    with serving(Listener(), api_key="secret") as (client, http):
        assert (outcome(client, file), outcome(client.with_options(api_key="secret"), file)) == (401, "abc")
        assert http.post("/v1/audio/transcriptions", files={"file": file}).status_code == 401
        assert http.get("/health").status_code == 200
    with pytest.raises(ConfigError, match="key is empty"):
        create_app(Recognizer(Listener(), TOKENIZER), api_key="")


@pytest.mark.parametrize(
    ("arguments", "is_allowed"),
    [
        *((["--host", host], True) for host in ("127.0.0.2", "::1", "localhost")),
        *((["--host", host], False) for host in ("0.0.0.0", "::", "", "0", "192.0.2.1", "box.example")),
        (["--host", "0.0.0.0", "--api-key", ""], False),
        (["--host", "0.0.0.0", "--api-key", "secret"], True),
        (["--host", "0.0.0.0", "--open"], True),
    ],
)
def test_beyond_loopback_it_needs_a_key_or_a_flag(monkeypatch, capsys, arguments, is_allowed):
    def never_bind(host, port):
        raise ConfigError("It would listen.")

    monkeypatch.setattr("asrkit.cli._serve._listener", never_bind)
    monkeypatch.delenv("ASRKIT_API_KEY", raising=False)
    with pytest.raises(SystemExit) as stop:
        main(["serve", "no-model", *arguments])
    assert stop.value.code == 2 and ("It would listen" if is_allowed else "--open") in capsys.readouterr().err


def test_a_port_in_use_is_named_before_the_model_is_looked_for(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as stop:
        main(["serve", "no-model", "--port", str(taken.getsockname()[1])])
    assert stop.value.code == 2 and "Cannot listen on 127.0.0.1" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_serves_whisper_on_loopback_in_each_requests_language(tmp_path):
    command = [
        sys.executable,
        "-m",
        "asrkit",
        "serve",
        write(tmp_path, whisper()),
        "--port",
        "0",
        "--language",
        "haw",
    ]
    file = wav(say(["abc"])[0])
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())[0]
            with client_for(url) as client:
                assert ask(client, file, response_format="verbose_json").language == "haw"
                assert ask(client, file, response_format="verbose_json", language="de").language == "de"
                assert outcome(client, file, language="xx") == 400
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
