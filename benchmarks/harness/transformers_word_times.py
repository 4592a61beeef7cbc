"""For each file, print a JSON line with the words that transformers hears in English, and their times."""

import argparse
import json

import soundfile
from transformers import WhisperForConditionalGeneration, WhisperProcessor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", help="at 16 kHz, and of at most 30 s")
    arguments = parser.parse_args()
    processor = WhisperProcessor.from_pretrained(arguments.model)
    model = WhisperForConditionalGeneration.from_pretrained(arguments.model, attn_implementation="eager")
    for file in arguments.files:
        audio, rate = soundfile.read(file, dtype="float32")
        inputs = processor(audio, sampling_rate=rate, return_tensors="pt", return_attention_mask=True)
        output = model.generate(**inputs, language="en", task="transcribe", return_token_timestamps=True)
        words, start = [], 0.0
        # As its pipeline reads them: a token's timestamp is where it ends, and where the next begins.
        for token, end in zip(output["sequences"][0], output["token_timestamps"][0].tolist(), strict=True):
            if text := processor.decode([token.item()], skip_special_tokens=True):
                if text.startswith(" ") or not words:
                    words.append({"word": "", "start": start})
                words[-1] |= {"word": words[-1]["word"] + text.strip(), "end": end}
                start = end
        print(json.dumps(words), flush=True)


if __name__ == "__main__":
    main()
