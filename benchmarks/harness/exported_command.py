"""Transcribe waveforms one by one in transformers or faster-whisper, as a user of an export would.

It reads a .npz of arrays at 16 kHz, and prints a JSON list of their texts.
"""

import argparse
import json
import os
from collections.abc import Callable

import numpy as np

RATE = 16000


def in_transformers(folder: str, beam: int) -> Callable[[np.ndarray], str]:
    from transformers import pipeline

    recognize = pipeline("automatic-speech-recognition", folder, trust_remote_code=True)
    is_whisper = recognize.model.config.model_type == "whisper"

    def transcribe(audio: np.ndarray) -> str:
        options = {}
        if is_whisper:  # Its pipeline has a beam of its own, and takes over 30 s only with timestamps.
            options = {"generate_kwargs": {"num_beams": beam}, "return_timestamps": len(audio) > 30 * RATE}
        return recognize({"raw": audio, "sampling_rate": RATE}, **options)["text"]

    return transcribe


def in_faster_whisper(
    folder: str, beam: int, language: str | None, timestamps: bool
) -> Callable[[np.ndarray], str]:
    from faster_whisper import WhisperModel

    model = WhisperModel(folder, "cpu", compute_type="float32", cpu_threads=len(os.sched_getaffinity(0)))

    def transcribe(audio: np.ndarray) -> str:
        segments, _ = model.transcribe(audio, language, beam_size=beam, without_timestamps=not timestamps)
        return "".join(segment.text for segment in segments)

    return transcribe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=["transformers", "faster-whisper", "faster-whisper, timestamps"])
    parser.add_argument("model")
    parser.add_argument("waveforms")
    parser.add_argument("--language")
    parser.add_argument("--beam", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.runtime == "transformers":
        transcribe = in_transformers(arguments.model, arguments.beam)
    else:
        timestamps = "timestamps" in arguments.runtime
        transcribe = in_faster_whisper(arguments.model, arguments.beam, arguments.language, timestamps)
    with np.load(arguments.waveforms) as waveforms:
        print(json.dumps([transcribe(waveforms[name]).strip() for name in waveforms.files]))


if __name__ == "__main__":
    main()
