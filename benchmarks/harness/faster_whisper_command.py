"""Transcribe files with faster-whisper, greedily and in batches, and print a line for each.

Its batched pipeline takes one recording. So the files, each of at most 30 s, are given to it as the clips of
one, which is the fastest way that it offers. Its voice detector first finds the speech in each.
"""

import argparse
import bisect
import os

import numpy as np
from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio
from faster_whisper.vad import VadOptions, get_speech_timestamps

RATE, BATCH = 16000, 8


def speech_of(audio: np.ndarray) -> np.ndarray:
    """As its batched pipeline does with `vad_filter`, which it would skip for clips."""
    spans = get_speech_timestamps(audio, VadOptions(max_speech_duration_s=30, min_silence_duration_ms=160))
    return np.concatenate([audio[span["start"] : span["end"]] for span in spans] or [audio])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder that CTranslate2 has converted")
    parser.add_argument("compute_type", choices=["float32", "int8"])
    parser.add_argument("files", nargs="+")
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    model = WhisperModel(arguments.model, "cpu", compute_type=arguments.compute_type, cpu_threads=cores)
    waveforms = [speech_of(decode_audio(file, RATE)[: 30 * RATE]) for file in arguments.files]
    edges = (np.cumsum([0, *map(len, waveforms)]) / RATE).tolist()
    segments, _ = BatchedInferencePipeline(model).transcribe(
        np.concatenate(waveforms),
        language="en",
        beam_size=1,
        batch_size=BATCH,
        without_timestamps=True,
        clip_timestamps=[{"start": edges[i], "end": edges[i + 1]} for i in range(len(waveforms))],
    )
    texts = [""] * len(waveforms)
    for segment in segments:
        texts[bisect.bisect(edges, (segment.start + segment.end) / 2) - 1] += segment.text
    print("\n".join(text.strip() for text in texts))


if __name__ == "__main__":
    main()
