"""The transformers package on PyTorch, in float32. Every step starts from waveforms."""

from collections.abc import Callable

import torch
import transformers

from harness.speech import LEARNING_RATE, RATE, WAV2VEC2, WHISPER, read_speech, word_count

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _whisper() -> tuple[transformers.WhisperForConditionalGeneration, transformers.WhisperProcessor]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).to(DEVICE)
    return model, transformers.WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")


def update() -> Callable[[], float]:
    (model, processor), (audio, texts) = _whisper(), read_speech("train-clean-5")
    tokens = processor.tokenizer([f" {text}" for text in texts], padding=True, return_tensors="pt").to(DEVICE)
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    labels[:, :3] = -100  # The prompt, which asrkit does not learn either.
    optimizer = torch.optim.AdamW(model.train().parameters(), LEARNING_RATE, fused=True)

    def step() -> float:
        features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features.to(DEVICE)
        loss = model(
            features, decoder_input_ids=tokens.input_ids[:, :-1], labels=labels, use_cache=False
        ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def whisper(batch: int) -> Callable[[], float]:
    (model, processor), (audio, _) = _whisper(), read_speech("dev-clean")

    @torch.inference_mode()
    def step() -> float:
        texts = []
        for start in range(0, len(audio), batch):
            inputs = processor(audio[start : start + batch], sampling_rate=RATE, return_tensors="pt")
            ids = model.generate(inputs.input_features.to(DEVICE), language="en", task="transcribe")
            texts += processor.batch_decode(ids, skip_special_tokens=True)
        return word_count(texts)

    return step


def wav2vec2() -> Callable[[], float]:
    """One utterance at a time, since padding changes this model's results in transformers."""
    model = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2).to(DEVICE)
    processor, (audio, _) = transformers.Wav2Vec2Processor.from_pretrained(WAV2VEC2), read_speech("dev-clean")

    @torch.inference_mode()
    def step() -> float:
        inputs = (
            processor(x, sampling_rate=RATE, return_tensors="pt").input_values.to(DEVICE) for x in audio
        )
        return word_count([processor.batch_decode(model(x).logits.argmax(-1))[0] for x in inputs])

    return step


def parakeet(name: str, batch: int) -> Callable[[], float]:
    """Sorted by length, so that a batch has little padding."""
    kind = transformers.ParakeetForCTC if "ctc" in name else transformers.ParakeetForTDT
    model = kind.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    processor = transformers.AutoProcessor.from_pretrained(name)
    audio = sorted(read_speech("dev-clean")[0], key=len)

    @torch.inference_mode()
    def step() -> float:
        texts = []
        for start in range(0, len(audio), batch):
            inputs = processor(audio[start : start + batch], sampling_rate=RATE, return_tensors="pt")
            found = model.generate(**inputs.to(DEVICE), return_dict_in_generate=True)
            texts += processor.batch_decode(found.sequences, skip_special_tokens=True)
        return word_count(texts)

    return step
