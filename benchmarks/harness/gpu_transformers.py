"""transformers on a job of benchmarks/gpu.py: `python -m harness.gpu_transformers JOB DEVICE eager|compiled`.

It has no Conformer transducer. Its Parakeet stands in, at the same size, with a lighter subsampling and with
CTC alone, so that its time is a lower bound.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from harness.gpu_jobs import Job, Kernel, measure

_MELS, _TRANSCRIBED_ROWS = 80, 60


def build(job: Job) -> torch.nn.Module:
    if job.family == "whisper":
        stack = {"layers": job.layers, "attention_heads": job.heads, "ffn_dim": 4 * job.dim}
        config = transformers.WhisperConfig(
            **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in stack.items()},
            **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
            d_model=job.dim,
            vocab_size=job.vocabulary,
            max_source_positions=round(50 * job.seconds),
            use_cache=False,
        )
        return transformers.WhisperForConditionalGeneration(config)
    is_conformer = job.family == "conformer"
    encoder = transformers.ParakeetEncoderConfig(
        hidden_size=job.dim,
        num_hidden_layers=job.layers,
        num_attention_heads=job.heads,
        intermediate_size=4 * job.dim,
        conv_kernel_size=31 if is_conformer else 9,
        subsampling_factor=4 if is_conformer else 8,
        subsampling_conv_channels=job.dim if is_conformer else job.dim // 4,
        layerdrop=0.0,
        attention_dropout=0.0,
    )
    last = job.vocabulary - 1
    config = transformers.ParakeetCTCConfig(
        encoder_config=encoder, vocab_size=job.vocabulary, pad_token_id=last
    )
    return transformers.ParakeetForCTC(config)


def make_step(job: Job, device: str, *, compiled: bool) -> Callable[[], object]:
    model, is_whisper = build(job).to(device), job.family == "whisper"
    forward = torch.compile(model) if compiled else model
    window, filters = torch.hann_window(400, device=device), torch.rand(_MELS, 201, device=device)

    def predict(audio: torch.Tensor, **labels: torch.Tensor) -> transformers.utils.ModelOutput:
        """From waveforms, as asrkit does."""
        power = torch.stft(audio, 400, 160, window=window, return_complex=True)[..., :-1].abs() ** 2
        features = (filters @ power + 1e-8).log()
        with torch.autocast(device, torch.bfloat16):
            if is_whisper:
                return forward(features, **labels)
            return forward(
                features.transpose(1, 2), torch.ones_like(features[:, 0], dtype=torch.bool), **labels
            )

    audio = torch.from_numpy(job.audio())
    if not job.labels:
        model.eval().to(torch.bfloat16)

        @torch.no_grad()
        def transcribe() -> list[list[int]]:
            best = [
                predict(part.to(device)).logits.argmax(-1).cpu() for part in audio.split(_TRANSCRIBED_ROWS)
            ]
            return [row.unique_consecutive().tolist() for row in torch.cat(best)]

        return transcribe

    audio, labels = audio.to(device), torch.from_numpy(job.targets()).long().to(device)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)

    def update() -> None:
        predict(audio, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def peak_flops(device: str, wait: Callable[[], object]) -> float:
    """The best rate of a large bfloat16 product."""
    size, times = 8192 if device == "cuda" else 128, []
    x = torch.randn(size, size, device=device, dtype=torch.bfloat16)
    for _ in range(10):
        wait()
        began = time.perf_counter()
        torch.mm(x, x)
        wait()
        times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)


def run(job: Job, device: str, *, compiled: bool) -> dict:
    step, wait = make_step(job, device, compiled=compiled), getattr(torch, device).synchronize

    def profile(run: Callable[[], object]) -> Iterator[Kernel]:
        with torch.profiler.profile() as recorded:
            run()
        for event in recorded.events():
            if event.device_type.name == device.upper() and not event.is_user_annotation:
                yield Kernel(event.name, event.time_range.start / 1e6, event.time_range.elapsed_us() / 1e6)

    result = measure(job, step, wait, profile)
    result["version"] = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    if not compiled:
        with FlopCounterMode(display=False) as counter:
            step()
        result |= {"flop": counter.get_total_flops(), "peak_flops": peak_flops(device, wait)}
    return result


if __name__ == "__main__":
    fields, kind, mode = sys.argv[1:]
    found = run(Job(**json.loads(fields)), "cuda" if kind == "gpu" else "cpu", compiled=mode == "compiled")
    print(json.dumps(found))
