"""The `openai` client against the WebSocket. What comes back is validated by the client's types."""

import asyncio
import base64
import io
import itertools

import numpy as np
import pydantic
import pytest
import soundfile
import soxr
from openai.types.realtime import RealtimeServerEvent
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from asrkit.inference import Recognizer
from asrkit.serving import Limits, _realtime, _voice
from asrkit.serving._engine import Engine
from asrkit.serving._session import TurnDetection
from asrkit.serving._turns import Started, Stopped, TurnFinder
from tests.inference.listener import RATE, Listener, ToneDetector, random_words, say
from tests.serving.loopback import (
    Gated,
    Polyglot,
    Streaming,
    hiss,
    outcome,
    serving,
    wait_for_queue,
    wait_until,
    wav,
)
from tests.tiny import TOKENIZER

EVENT = pydantic.TypeAdapter(RealtimeServerEvent)
TURNS = [random_words(count, count) for count in (4, 1, 6)]


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def speech(words):
    """Whole chunks of the streaming stand-in, whose frames then fall on the letters."""
    audio = say(words)[0]
    return np.pad(audio, (0, -len(audio) % 1280))


def pcm(audio):
    return (32767 * soxr.resample(audio, RATE, 24000)).astype("<i2").tobytes()


class Live:
    def __init__(self, client, **settings):
        self.connection, self.events = client.realtime.connect(model="any").enter(), []
        self.until("session.created")
        if settings:
            self.update(**settings)
            self.until("session.updated")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def update(self, **settings):
        self.connection.session.update(session={"type": "transcription", "audio": {"input": settings}})

    def append(self, data, size=4801):  # An odd size cuts samples in two.
        for start in range(0, len(data), size):
            part = base64.b64encode(data[start : start + size]).decode()
            self.connection.input_audio_buffer.append(audio=part)

    def until(self, ending):
        while True:
            self.events.append(event := EVENT.validate_json(self.connection.recv_bytes()))
            if event.type.endswith(ending):
                return event
            assert not event.type.endswith(("error", "failed")), event

    def commit(self, data=b"", ending="completed"):
        self.append(data)
        self.connection.input_audio_buffer.commit()
        return self.until(ending)

    def all(self, ending):
        return [event for event in self.events if event.type.endswith(ending)]


@pytest.mark.parametrize("network", [Listener, Streaming])
@pytest.mark.parametrize("vad", [ToneDetector(), "off"], ids=["detector", "loudness"])
def test_each_pause_brings_the_final_text_of_its_turn(network, vad):
    parts = [part for words in TURNS for part in (silence(1.28), speech(words))] + [silence(1.28)]
    edges = np.cumsum([len(part) for part in parts]) / RATE
    with serving(network(), vad) as (client, _), Live(client) as live:
        live.append(pcm(np.concatenate(parts)))
        finals = [live.until("completed") for _ in TURNS]
    assert [final.transcript.split() for final in finals] == TURNS
    ids = [final.item_id for final in finals]
    assert [event.previous_item_id for event in live.all("committed")] == [None, *ids[:-1]]
    for number, final in enumerate(finals):
        own = [event for event in live.events if getattr(event, "item_id", None) == final.item_id]
        kinds = [event.type.rpartition(".")[2] for event in own if not event.type.endswith("delta")]
        assert kinds == ["speech_started", "speech_stopped", "committed", "completed"]
        assert "".join(getattr(event, "delta", "") for event in own) == final.transcript
        start = live.all("started")[number].audio_start_ms / 1000
        end = live.all("stopped")[number].audio_end_ms / 1000
        assert 0.25 < edges[2 * number] - start < 0.5 and 0.3 < end - edges[2 * number + 1] < 0.8
        assert final.usage.seconds == pytest.approx(end - start, abs=0.002)


@pytest.mark.parametrize("settings", [{}, {"turn_detection": None}])
def test_a_streaming_model_gives_text_while_the_speech_goes_on(monkeypatch, settings):
    monkeypatch.setattr(_voice, "has_speech", lambda *_: True)  # Tones have no pitch.
    audio = np.concatenate([silence(0.16), speech(TURNS[2])])
    with serving(Streaming(), ToneDetector()) as (client, _), Live(client, **settings) as live:
        live.append(pcm(audio)[:72_000])
        assert " ".join(TURNS[2]).startswith(live.until("delta").delta) and not live.all("committed")
        final = live.commit(pcm(audio)[72_000:])
    assert final.transcript == Recognizer(Streaming(), TOKENIZER).transcribe(audio, RATE, stream=True).text
    assert final.usage.seconds == len(audio) / RATE


@pytest.mark.parametrize("network", [Listener, Streaming])
@pytest.mark.parametrize("settings", [{}, {"turn_detection": None}])
def test_noise_gets_no_words_and_a_word_too_brief_for_the_live_detector_does(network, settings):
    with serving(network(), ToneDetector()) as (client, _), Live(client, **settings) as live:
        assert live.commit(pcm(hiss(4))).transcript == "" and not live.all(("started", "delta"))
        assert live.commit(pcm(speech(["abc"]))).transcript == "abc"


class Credulous(ToneDetector):
    """In live audio's short windows it takes anything for speech, as the real one does a gap after words."""

    def speakers(self, audio):
        found = super().speakers(audio)
        return np.full_like(found, 0.9) if len(audio) <= 3 * 16000 else found


def test_a_streaming_model_writes_nothing_for_a_noise_that_starts_a_turn():
    with serving(Streaming(), Credulous()) as (client, _), Live(client) as live:
        live.append(pcm(np.concatenate([silence(1), hiss(3), silence(1)])))
        assert live.until("completed").transcript == "" and live.all("started") and not live.all("delta")


def test_a_client_commits_and_clears_for_itself():
    with serving(Listener()) as (client, _), Live(client, turn_detection=None) as live:
        assert live.commit(ending="error").error.code == "input_audio_buffer_commit_empty"
        live.append(pcm(speech(["de"])))
        live.connection.input_audio_buffer.clear()
        live.until("cleared")
        audio = np.concatenate([speech(["ab"]), silence(2), speech(["cd"])])
        assert live.commit(pcm(audio)).transcript == "ab cd"


@pytest.mark.parametrize(
    ("subtype", "update"),
    [
        (
            "ULAW",
            {"type": "session.update", "session": {"audio": {"input": {"format": {"type": "audio/pcmu"}}}}},
        ),
        ("ALAW", {"type": "transcription_session.update", "session": {"input_audio_format": "g711_alaw"}}),
        ("PCM_16", {"type": "session.update", "session": {"audio": {"input": {"format": {"rate": 8000}}}}}),
    ],
)
def test_audio_comes_in_the_format_that_the_session_names(subtype, update):
    file = io.BytesIO()
    soundfile.write(file, speech(TURNS[0]), RATE, subtype, "LITTLE", "RAW")
    with serving(Listener()) as (client, _), Live(client) as live:
        live.connection.send(update)
        assert live.connection.recv().type == update["type"] + "d"
        assert live.commit(file.getvalue()).transcript.split() == TURNS[0]


def test_the_sessions_language_and_prompt_reach_the_model_and_stay_until_changed():
    network = Polyglot()
    with serving(network) as (client, _), Live(client, transcription={"language": "de"}) as live:
        live.update(transcription={"language": "xx"}, turn_detection=None)
        assert "no language 'xx'" in live.until("error").error.message
        live.update(transcription={"prompt": "ab"})
        assert live.until("updated").session.audio.input.turn_detection.type == "server_vad"
        include = ["item.input_audio_transcription.logprobs"]
        live.connection.session.update(session={"type": "transcription", "include": include})
        final = live.commit(pcm(speech(["abc"])))
    assert (network.told, final.languages[0].code) == (("de", None, "ab"), "de")
    assert "".join(each.token for each in final.logprobs).strip() == "abc"


def test_a_short_turn_is_heard_in_the_conversations_language():
    class Guesser(Polyglot):
        language, languages = "auto", ("auto", "en", "de")

        def read(self, requests, search, scorer):
            guess = "en" if len(requests[0].audio) > RATE else "de"
            found = super().read(requests, search, scorer)
            return [x._replace(language=guess) if x.language == "auto" else x for x in found]

    with serving(Guesser()) as (client, _), Live(client, turn_detection=None) as live:
        finals = [live.commit(pcm(speech(words))) for words in (["ab"], TURNS[2], TURNS[2], ["ab"])]
    assert [final.languages[0].code for final in finals] == ["de", "en", "en", "en"]


def test_a_quiet_reply_soon_after_a_loud_turn_is_a_turn():
    audio = np.concatenate([silence(1), speech(TURNS[2]), silence(0.8), 0.003 * speech(["abcde", "ab"])])
    finder = TurnFinder(ToneDetector(), TurnDetection(), rate=RATE, origin=0, grid=1, max_seconds=60)
    marks = finder.feed(np.concatenate([audio, silence(2)]))
    assert [type(mark) for mark in marks if isinstance(mark, tuple)] == 2 * [Started, Stopped]


@pytest.mark.parametrize("network", [Gated, Streaming])
def test_a_bad_event_or_a_failure_of_the_model_is_named_and_the_session_goes_on(network):
    limits, append = Limits(megabytes=0.2, seconds=2), "input_audio_buffer.append"
    with serving(network(), limits=limits) as (client, _), Live(client, turn_detection=None) as live:
        for event, cause in [
            ({"type": "response.create"}, "only transcribes"),
            ({"type": append}, "base64"),
            ({"type": append, "audio": "é!"}, "base64"),
            ({"type": append, "audio": "A" * 300_000}, "limit of 0.2 MB"),
            ({"type": append, "audio": "A" * 160_000}, "limit of 2 s"),
            ({"type": "session.update", "session": {"input_audio_format": "mp3"}}, "input_audio_format.type"),
        ]:
            live.connection.send(event | {"event_id": "mine"})
            error = live.until("error").error
            assert cause in error.message and error.event_id == (None if "MB" in cause else "mine")
        for raw in "{", "[]", b"\xff\x00":
            live.connection.send_raw(raw)
            assert "JSON" in live.until("error").error.message
        assert live.commit(pcm(2.9 * speech(["abc"])), "failed").error.message == "Too loud."
        live.append(pcm(silence(2.1)))
        assert "limit of 2 s" in live.until("error").error.message
        live.connection.input_audio_buffer.clear()
        live.until("cleared")
        assert live.commit(pcm(speech(["abc"]))).transcript == "abc"


def status_of(opening):
    try:
        with opening():
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_it_has_the_key_and_the_queue_of_the_other_routes():
    with serving(Listener(), api_key="secret", limits=Limits(queue=1)) as (stranger, http):
        client, url = stranger.with_options(api_key="secret"), f"ws://{http.base_url.netloc.decode()}"
        assert status_of(stranger.realtime.connect) == 401
        with Live(client):
            assert (status_of(client.realtime.connect), outcome(client, wav(silence(1)))) == (429, 429)
        wait_for_queue(http, 0)
        with connect(f"{url}/v1/realtime", subprotocols=["realtime", "openai-insecure-api-key.secret"]) as ws:
            assert ws.subprotocol == "realtime"


def test_with_no_key_the_pages_of_other_sites_are_kept_out():
    with serving(Listener()) as (client, _):
        for origin, status in ("https://site.example", 403), ("null", 403), ("http://localhost:3000", 101):
            headers = {"Origin": origin}
            assert status_of(lambda sent=headers: client.realtime.connect(extra_headers=sent)) == status


def test_a_client_that_vanishes_leaves_no_work_behind():
    network = Gated(is_open=False)
    with serving(network) as (client, http):
        with Live(client) as live:
            live.append(pcm(np.concatenate([speech(["ab"]), silence(1.28)] * 20)))
            wait_until(lambda: network.batches)
        wait_for_queue(http, 0)
        network.gate.set()
        assert outcome(client, wav(speech(["abc"]))) == "abc"
    assert len(network.batches) == 2


def test_a_client_that_falls_silent_is_dropped(monkeypatch):
    monkeypatch.setattr(_realtime, "STALLED_SECONDS", 0.1)
    with serving(Listener()) as (client, http), Live(client) as live:
        assert "No event came" in live.until("error").error.message
        with pytest.raises(ConnectionClosed):
            live.connection.recv()
        wait_for_queue(http, 0)


def test_a_client_that_sends_and_never_reads_takes_bounded_memory_and_is_dropped(monkeypatch):
    class Deaf:
        """Over TCP, the system's buffers would first take megabytes."""

        scope, received = {}, 0

        async def accept(self, protocol):
            pass

        async def receive(self):
            self.received += 1000
            return {"type": "websocket.receive", "text": " " * 1000}

        async def send_text(self, text):
            await asyncio.Event().wait()

    monkeypatch.setattr(_realtime, "STALLED_SECONDS", 0.1)
    socket, engine = Deaf(), Engine(Recognizer(Listener(), TOKENIZER), "", Limits(megabytes=0.1), {})
    asyncio.run(_realtime.converse(socket, engine))
    assert 50_000 < socket.received <= 100_000


def turns_in(audio, places, max_seconds=1800, detector=ToneDetector):
    """Each turn's start and end, and the most samples that the finder ever held."""
    finder = TurnFinder(detector(), TurnDetection(), rate=RATE, origin=0, grid=1, max_seconds=max_seconds)
    spans, held = [], 0
    for part in np.split(audio, places):
        for mark in finder.feed(part):
            if isinstance(mark, Started):
                start, given = mark.sample, []
            elif isinstance(mark, Stopped):
                np.testing.assert_array_equal(np.concatenate(given), audio[start : mark.sample])
                spans.append((start, mark.sample))
            else:
                given.append(mark)
        held = max(held, len(finder._audio))
    return spans, held


@pytest.mark.parametrize("seed", range(2))
def test_turns_hold_all_speech_once_in_bounded_memory_however_the_audio_is_split(seed):
    random = np.random.default_rng(seed)
    pauses = dict(enumerate(random.choice([0, 0, 0, 4, 4, 14, 18, 22, 100], 80).tolist()))
    audio = np.concatenate([say(random_words(80, seed), pauses)[0], silence(2)])
    spans, held = turns_in(audio, np.sort(random.integers(0, len(audio), 300)), max_seconds=3)
    assert spans == turns_in(audio, [], max_seconds=3)[0] and held < 3.05 * RATE
    counts = np.zeros(len(audio))
    for start, end in spans:
        counts[start:end] += 1
        assert end - start <= 3 * RATE and np.abs(audio[start:end]).max() > 0.1
    assert set(counts[np.abs(audio) > 0.1]) == {1}


@pytest.mark.parametrize("room", [0, 0.1])
def test_a_turn_ends_as_soon_as_its_pause_is_long_enough_and_steady_noise_starts_none(room):
    for lead in 4, 4.07, 4.16:
        spoken = np.concatenate([silence(lead), say(TURNS[0], {1: 10})[0]])
        audio = np.concatenate([spoken, silence(5)])
        ((_, end),), _ = turns_in(audio + room * hiss(len(audio) / RATE), [], detector=Credulous)
        assert 0.5 <= (end - len(spoken)) / RATE < 0.6


def test_one_who_never_pauses_is_cut_between_words():
    words = random_words(110, 0)
    audio = np.concatenate([say(words, dict.fromkeys(range(0, 110, 5), 4))[0], silence(2)])
    spans, _ = turns_in(audio, [])
    assert len(spans) == 3 and all(20 * RATE < end - start < 24 * RATE for start, end in spans[:-1])
    for (_, end), (start, _) in itertools.pairwise(spans):
        assert end == start and np.abs(audio[end - 100 : end + 100]).max() < 0.01
