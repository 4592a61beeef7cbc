"""Speak to `asrkit serve` over several WebSockets at once, in real time, through the `openai` client.

The streams share out a corpus's utterances, with a pause after each. Each final text must be what
`asrkit transcribe --stream` gives for the audio of its turn, and must come within a second of its pause,
counted from where the voice detector, given the audio that follows too, hears the speech end.
"""

import argparse
import base64
import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jiwer
import numpy as np
import openai
import soundfile
import soxr
from harness.server import ASRKIT, serving
from harness.speech import RATE

from asrkit.audio import load_audio
from asrkit.corpora import read_corpus
from asrkit.inference import VoiceDetector

WIRE_RATE, PACKET_SECONDS, PAUSE_SECONDS, MOST_DELAY = 24000, 0.1, 1.5, 1.0
ROOM_LEVEL, TICK_SECONDS, SILENCE_SECONDS = 3e-4, 0.01, 0.5


@dataclasses.dataclass
class Turn:
    """In seconds from the stream's start."""

    start: float
    end: float = 0.0
    first_text: float | None = None
    final: float = 0.0
    text: str = ""


def on_the_wire(waveforms: list[np.ndarray]) -> np.ndarray:
    pause = np.random.default_rng(0).normal(0, ROOM_LEVEL, round(PAUSE_SECONDS * RATE))
    audio = np.concatenate([part for waveform in waveforms for part in (waveform, pause)])
    return np.round(32767 * soxr.resample(audio, RATE, WIRE_RATE).clip(-1, 1)).astype("<i2")


def speak(connection, pcm: np.ndarray, began: float) -> None:
    size = round(PACKET_SECONDS * WIRE_RATE)
    for start in range(0, len(pcm), size):
        time.sleep(max(0, began + (start + size) / WIRE_RATE - time.perf_counter()))  # As a microphone does.
        connection.input_audio_buffer.append(audio=base64.b64encode(pcm[start : start + size]).decode())
    connection.input_audio_buffer.clear()  # Its answer comes last.


def converse(client: openai.OpenAI, pcm: np.ndarray) -> list[Turn]:
    turns: list[Turn] = []
    with client.realtime.connect(model="any") as connection, ThreadPoolExecutor(1) as thread:
        began = time.perf_counter()
        thread.submit(speak, connection, pcm, began)
        for event in connection:
            now = time.perf_counter() - began
            match event.type.rpartition(".")[2]:
                case "speech_started":
                    turns.append(Turn(event.audio_start_ms / 1000))
                case "speech_stopped":
                    turns[-1].end = event.audio_end_ms / 1000
                case "delta":
                    turns[-1].first_text = turns[-1].first_text or now
                case "completed":
                    turns[-1].final, turns[-1].text = now, event.transcript
                case "cleared":
                    return turns
                case "error" | "failed":
                    raise RuntimeError(event.error.message)
    raise RuntimeError("The server closed the stream.")


def streamed(model: str, waveforms: list[np.ndarray]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.wav") for number in range(len(waveforms))]
        for file, waveform in zip(files, waveforms, strict=True):
            soundfile.write(file, waveform, RATE, "FLOAT")
        texts = Path(folder, "texts")
        subprocess.run([*ASRKIT, "transcribe", model, *files, "--stream", "--out-dir", texts], check=True)
        return [(texts / f"{file.stem}.txt").read_text().strip() for file in files]


def delays_of(turns: list[Turn], audio: np.ndarray) -> list[float]:
    """A pause that the detector does not hear, such as one within an utterance, counts from its shortest."""
    detector, delays = VoiceDetector(), []
    for turn in filter(lambda turn: turn.text, turns):
        start = max(0, turn.end - 5)
        voiced = detector.speakers(audio[round(start * RATE) : round((turn.end + 2) * RATE)])[:, 0] > 0.5
        ends = start + (1 + np.flatnonzero(voiced[:-1] & ~voiced[1:])) * TICK_SECONDS
        heard = max((end for end in ends if turn.start < end <= turn.end), default=turn.end)
        delays.append(turn.final - min(heard, turn.end - SILENCE_SECONDS))
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="The folder of a streaming model.")
    parser.add_argument("corpus", nargs="?", help="By default, AN4's dev set.")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--utterances", type=int, help="By default, all.")
    arguments = parser.parse_args()
    corpus = arguments.corpus or os.path.expandvars("$ASRKIT_CORPORA/an4/dev.jsonl")
    utterances = list(read_corpus(corpus))[: arguments.utterances]
    waveforms = [load_audio(each.audio.path) for each in utterances]
    shares = [slice(first, None, arguments.streams) for first in range(arguments.streams)]
    sent = [on_the_wire(waveforms[share]) for share in shares]

    with serving(arguments.model) as (server, client), ThreadPoolExecutor(len(sent)) as threads:
        server.cpu_percent()
        streams = list(threads.map(lambda pcm: converse(client, pcm), sent))
        cores = server.cpu_percent() / 100

    turns, delays, spans = [], [], []
    for own, pcm in zip(streams, sent, strict=True):
        audio = soxr.resample(pcm.astype(np.float32) / 32768, WIRE_RATE, RATE)
        turns += own
        delays += delays_of(own, audio)
        spans += [audio[round(turn.start * RATE) : round(turn.end * RATE)] for turn in own]
    texts = streamed(arguments.model, spans + waveforms)
    of_turns, of_utterances = texts[: len(spans)], texts[len(spans) :]
    different = [(turn, text) for turn, text in zip(turns, of_turns, strict=True) if turn.text != text]
    for turn, text in different:
        print(f"From {turn.start:.2f} to {turn.end:.2f} s: {turn.text!r} in place of {text!r}")

    def wer(heard: list[list[str]]) -> float:
        said = [" ".join(each.text for each in utterances[share]).lower() for share in shares]
        return jiwer.wer(said, [" ".join(own).lower() for own in heard])

    early = sum(turn.first_text is not None and turn.first_text < turn.end for turn in turns)
    print(f"{len(sent)} streams, {len(utterances)} utterances, {len(turns)} turns; {cores:.2f} cores in use")
    print(f"The words of --stream: {len(turns) - len(different)} turns. Text before their end: {early}")
    print(f"From a pause to its final: median {statistics.median(delays):.2f} s, at most {max(delays):.2f} s")
    print(f"WER, live: {wer([[turn.text for turn in own] for own in streams]):.2%}")
    print(f"WER, --stream on each utterance: {wer([of_utterances[share] for share in shares]):.2%}")
    sys.exit(1 if different or max(delays) > MOST_DELAY else 0)


if __name__ == "__main__":
    main()
