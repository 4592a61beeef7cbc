"""Time `asrkit transcribe` on one short file: a model on TensorFlow, then its 8-bit ONNX export.

The commands take turns, after one run each that brings their files into the page cache.
"""

import argparse

from transcription import ASRKIT, Command, in_turn, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model folder, or a Hugging Face id that is in the cache")
    parser.add_argument("export", help="from `asrkit export MODEL --format onnx --int8`")
    parser.add_argument("audio")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    commands: dict[str, Command] = {
        "float32, TensorFlow": [*ASRKIT, "transcribe", arguments.model, arguments.audio],
        "8-bit, ONNX Runtime": [*ASRKIT, "transcribe", arguments.export, arguments.audio],
    }
    for name, command in commands.items():
        print(f"{name}: {' '.join(run(command).lines)}")
    in_turn(commands, arguments.rounds)


if __name__ == "__main__":
    main()
