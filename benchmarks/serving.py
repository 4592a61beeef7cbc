"""Send `asrkit serve` 200 requests through the `openai` client, 8 at a time, and watch its memory.

The requests take every format in turn, and each answer must be what `asrkit transcribe` gives for that
utterance of LibriSpeech dev-clean. Every tenth request holds bad audio, and must get a 400.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
from harness.server import ASRKIT, serving
from harness.speech import WHISPER

from asrkit.corpora import read_corpus

FORMATS = "json", "verbose_json", "text", "srt", "vtt"
CLIENTS, BAD_EVERY, UTTERANCES, READINGS = 8, 10, 24, 10


def transcribed(model: str, files: list[Path]) -> dict[tuple[Path, str], object]:
    """What the command gives, by file and format."""
    expected: dict[tuple[Path, str], object] = {}
    with tempfile.TemporaryDirectory() as folder:
        for form, suffix in ("text", "txt"), ("json", "json"), ("srt", "srt"), ("vtt", "vtt"):
            command = [*ASRKIT, "transcribe", model, *files, "--format", form, "--out-dir", folder]
            subprocess.run(command, check=True)
            expected |= {(file, form): Path(folder, f"{file.stem}.{suffix}").read_text() for file in files}
    for file in files:
        own = json.loads(expected[file, "json"])
        expected[file, "json"], expected[file, "verbose_json"] = own["text"], essentials(own)
    return expected


def essentials(transcript: dict) -> object:
    """Without confidences, which batch mates may change by rounding."""
    words = [(each["word"], each["start"], each["end"]) for each in transcript["words"]]
    segments = [(each["text"], each["start"], each["end"]) for each in transcript["segments"]]
    return transcript["text"], transcript["language"], words, segments


def answer(client: openai.OpenAI, audio: bytes, form: str) -> object:
    try:
        reply = client.audio.transcriptions.create(model="any", file=("audio", audio), response_format=form)
    except openai.APIStatusError as error:
        return error.status_code
    if form == "verbose_json":
        return essentials(reply.to_dict())
    return reply.text if form == "json" else reply


def requests_for(model: str, count: int) -> list[tuple[bytes, str, object]]:
    """The audio, the format and the right answer of each."""
    utterances = list(read_corpus("librispeech:dev-clean"))
    files = [Path(each.audio.path) for each in utterances[:: len(utterances) // UTTERANCES][:UTTERANCES]]
    expected, requests = transcribed(model, files), []
    bad = b"", b"not audio", files[0].read_bytes()[:5000]
    for number in range(count):
        file, form = files[number % len(files)], FORMATS[number % len(FORMATS)]
        if number % BAD_EVERY:
            requests.append((file.read_bytes(), form, expected[file, form]))
        else:
            requests.append((bad[number % len(bad)], form, 400))
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=WHISPER)
    parser.add_argument("--requests", type=int, default=200)
    arguments = parser.parse_args()
    requests = requests_for(arguments.model, arguments.requests)
    with serving(arguments.model) as (server, client):
        right, started = 0, time.perf_counter()
        print(f"Ready: {server.memory_info().rss / 1e6:,.0f} MB")
        with ThreadPoolExecutor(CLIENTS) as threads:
            answers = threads.map(lambda request: answer(client, *request[:2]), requests)
            for number, (found, (_, _, wanted)) in enumerate(zip(answers, requests, strict=True), 1):
                right += found == wanted
                if found != wanted:
                    print(f"Request {number} got {found!r} in place of {wanted!r}")
                if number % max(1, len(requests) // READINGS) == 0:
                    print(f"After {number}: {server.memory_info().rss / 1e6:,.0f} MB", flush=True)
        print(f"{right} of {len(requests)} answers are right, in {time.perf_counter() - started:.0f} s")
    sys.exit(right != len(requests))


if __name__ == "__main__":
    main()
