"""The `openai` client against the HTTP routes."""

import asyncio
import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import Model
from openai.types.audio import (
    Transcription,
    TranscriptionTextDeltaEvent,
    TranscriptionTextDoneEvent,
    TranscriptionVerbose,
    TranslationVerbose,
)

from asrkit.cli import _recognition, main
from asrkit.errors import ConfigError
from asrkit.inference import Recognizer
from asrkit.serving import Limits, create_app
from asrkit.serving._engine import Engine
from asrkit.serving._scheduler import Account
from tests.inference.listener import RATE, Listener, ToneDetector, random_words, say
from tests.serving.loopback import (
    Gated,
    Polyglot,
    ask,
    client_for,
    hiss,
    outcome,
    serving,
    wait_for_queue,
    wait_until,
    watch_clients,
    wav,
)
from tests.store.checkpoints import whisper, write
from tests.tiny import TOKENIZER

LONG_WORDS = random_words(360, 1)
LONG = wav(say(LONG_WORDS, dict.fromkeys(range(9, 360, 10), 20))[0])  # Over three minutes.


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


def test_verbose_json_is_of_openais_type_and_its_values_are_true():
    words = random_words(12, 0)
    audio, starts = say(words, {5: 50})
    with serving(Listener(), ToneDetector()) as (client, _):
        default, by_word, by_segment = (
            TranscriptionVerbose.model_validate(
                ask(client, wav(audio), response_format="verbose_json", **fields).to_dict(), strict=True
            )
            for fields in ({}, *({"timestamp_granularities": [each]} for each in ("word", "segment")))
        )
        assert ask(client, wav(audio), response_format="verbose_json", language="de").language == "de"
        plain = Transcription.model_validate(ask(client, wav(audio), include=["logprobs"]).to_dict())
    assert default == by_word and (by_segment.words, by_segment.segments) == (None, default.segments)
    assert (default.language, default.duration) == ("unknown", len(audio) / RATE)
    assert [word.start for word in default.words] == pytest.approx(starts, abs=0.05)
    assert [segment.text.split() for segment in default.segments] == [words[:6], words[6:]]
    for number, segment in enumerate(default.segments):
        assert (segment.id, segment.seek, segment.temperature) == (number, round(100 * segment.start), 0)
        assert TOKENIZER.decode(segment.tokens) == segment.text
        assert (segment.avg_logprob, segment.no_speech_prob) == pytest.approx((-0.1, 0.1), abs=0.01)
        assert segment.compression_ratio == len(segment.text) / len(zlib.compress(segment.text.encode()))
    assert "".join(each.token for each in plain.logprobs).split() == words
    assert {each.logprob for each in plain.logprobs} == {-0.1}


def test_a_model_that_cannot_time_words_says_so_when_they_are_asked_for():
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    with serving(Listener(timed=False)) as (client, _):
        answer = TranscriptionVerbose.model_validate(ask(client, wav(say(["abc"])[0]), **fields).to_dict())
    assert (answer.words, answer.segments[0].text) == (None, "abc") and "cannot time" in answer.warnings[0]


@pytest.mark.parametrize("seconds", [2, 40])
def test_noise_gets_no_words(seconds):
    with serving(Listener(), ToneDetector()) as (client, _):
        assert outcome(client, wav(hiss(seconds))) == ""
    assert Recognizer(Listener(), TOKENIZER, vad="off").transcribe(hiss(seconds), RATE).text


def test_the_model_is_listed():
    with serving(Listener(), name="owner/model") as (client, _):
        (listed,) = client.models.list()
        assert Model.model_validate(listed.to_dict()).id == "owner/model"
        assert client.models.retrieve("owner/model") == listed
        with pytest.raises(openai.NotFoundError, match="one model, owner/model"):
            client.models.retrieve("another")


@pytest.mark.filterwarnings("ignore:deprecated")  # The client marks this route so.
def test_a_translation_is_asked_of_a_model_that_can_make_one():
    network, file = Polyglot(), wav(say(["abc"])[0])
    with serving(network, language="de") as (client, _):
        answer = client.audio.translations.create(
            model="any", file=file, prompt="de", response_format="verbose_json"
        )
        assert network.told == ("de", "translate", "de")
        assert TranslationVerbose.model_validate(answer.to_dict()).language == "english"
        assert (outcome(client, file, language="en"), network.told) == ("abc", ("en", None, ""))
    with serving(Listener()) as (client, _), pytest.raises(openai.BadRequestError, match="cannot translate"):
        client.audio.translations.create(model="any", file=file)


def test_a_streamed_answer_begins_before_the_recording_has_been_heard():
    class Pausing(Gated):
        def greedy(self, audio, lengths):
            if len(self.batches) == 2:
                self.gate.clear()
            return super().greedy(audio, lengths)

    network = Pausing()
    with serving(network) as (client, _):
        stream = ask(client, LONG, stream=True)
        first = next(stream)
        wait_until(lambda: len(network.batches) == 3)
        network.gate.set()
        *deltas, done = first, *stream
        with pytest.raises(openai.APIError, match="Too loud"):
            list(ask(client, wav(3 * say(["abc"])[0]), stream=True))
    text = "".join(TranscriptionTextDeltaEvent.model_validate(each.to_dict()).delta for each in deltas)
    assert text == TranscriptionTextDoneEvent.model_validate(done.to_dict()).text == " ".join(LONG_WORDS)


def test_requests_that_wait_share_a_batch_and_one_too_many_is_refused_at_once(monkeypatch):
    network, file, clients = Gated(is_open=False), wav(say(["abc"])[0]), watch_clients(monkeypatch)
    with serving(network, limits=Limits(queue=4)) as (client, _), ThreadPoolExecutor(4) as threads:
        answers = [threads.submit(outcome, client, file)]
        wait_until(lambda: network.batches)
        answers += [threads.submit(outcome, client, file) for _ in range(3)]
        wait_until(lambda: len(clients) == 4)
        refused = outcome(client, file)
        network.gate.set()
        assert (refused, [each.result() for each in answers]) == (429, ["abc"] * 4)
    assert list(map(len, network.batches)) == [1, 3]


def test_a_long_recording_does_not_hold_up_a_short_one(monkeypatch):
    network, clients = Gated(is_open=False), watch_clients(monkeypatch)
    with serving(network) as (client, _), ThreadPoolExecutor(2) as threads:
        long = threads.submit(outcome, client, LONG)
        wait_until(lambda: network.batches)
        short = threads.submit(outcome, client, wav(say(["abc"])[0]))
        wait_until(lambda: len(clients) == 2)
        network.gate.set()
        assert (long.result().split(), short.result()) == (LONG_WORDS, "abc")
    assert sum(map(sum, network.batches[: network.batches.index([0.48])])) < 100


@pytest.mark.parametrize("stream", [False, True])
def test_work_for_a_client_that_has_gone_is_dropped(monkeypatch, stream):
    network, clients = Gated(is_open=False), watch_clients(monkeypatch)
    with serving(network, limits=Limits(queue=2)) as (client, http):

        def sent(file):
            form = {"files": {"file": file}, "data": {"stream": str(stream)}}
            request = http.build_request("POST", "/v1/audio/transcriptions", **form)
            head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
            line = socket.create_connection((request.url.host, request.url.port))
            line.sendall(f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            return contextlib.closing(line)

        with sent(LONG):
            wait_until(lambda: network.batches)
        for retry in range(3):
            wait_for_queue(http, 0)
            with sent(wav(say(["ab"])[0])):
                wait_until(lambda count=retry + 2: len(clients) == count)
        wait_for_queue(http, 0)
        network.gate.set()
        assert outcome(client, wav(say(["abc"])[0])) == "abc"
    assert [batch for batch in network.batches if batch[0] < 1] == [[0.48]]
    assert sum(map(sum, network.batches)) < 100


def test_a_request_that_fails_in_the_model_spoils_no_batch_mate():
    engine, audio = Engine(Recognizer(Gated(), TOKENIZER, vad="off"), "", Limits(), {}), say(["abc"])[0]

    async def together():
        requests = (engine.transcribe(Account(), gain * audio, {}) for gain in (1, 3, 1))
        return await asyncio.gather(*requests, return_exceptions=True)

    first, failed, last = asyncio.run(together())
    assert (first.text, failed.status, last.text) == ("abc", 500, "abc")


def test_what_is_past_a_limit_or_cannot_be_done_is_refused_with_its_cause():
    file = wav(say(["abc"])[0])
    with serving(Listener(), limits=Limits(megabytes=0.2, seconds=3)) as (client, http):
        for sent, fields, status, cause in [
            (wav(np.zeros(60_000)), {}, 413, "limit of 0.2 MB"),
            (wav(np.zeros(4 * RATE)), {}, 413, "limit of 3 s"),
            (file, {"response_format": "xml"}, 400, "Use one of: json, text"),
            (file, {"prompt": "abc"}, 400, "give them as hotwords"),
            (file, {"stream": True, "response_format": "srt"}, 400, "only text"),
            (file, {"timestamp_granularities": ["letter"]}, 400, "Use one of: word, segment"),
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


def test_a_key_guards_every_route_but_health():
    file = wav(say(["abc"])[0])
    with serving(Listener(), api_key="secret") as (client, http):
        assert (outcome(client, file), outcome(client.with_options(api_key="secret"), file)) == (401, "abc")
        for route in "transcriptions", "translations":
            assert http.post(f"/v1/audio/{route}", files={"file": file}).status_code == 401
        assert [http.get(path).status_code for path in ("/v1/models", "/v1/models/asrkit")] == [401, 401]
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


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_command_serves_whisper_on_loopback_in_each_requests_language(tmp_path):
    folder = write(tmp_path, whisper())
    command = [sys.executable, "-m", "asrkit", "serve", folder, "--port", "0", "--language", "haw"]
    file = wav(say(["abc"])[0])
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())[0]
            with client_for(url) as client:
                assert ask(client, file, response_format="verbose_json").language == "haw"
                assert ask(client, file, response_format="verbose_json", language="de").language == "de"
                assert outcome(client, file, language="xx") == 400
                assert [model.id for model in client.models.list()] == [folder.name]
                translation = client.audio.translations.create(
                    model="any", file=file, response_format="verbose_json"
                )
                assert TranslationVerbose.model_validate(translation.to_dict()).segments
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
