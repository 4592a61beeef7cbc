"""torchaudio 2.9: its Conformer, which has no relative positions, and its transducer loss."""

from collections.abc import Callable

import numpy as np
import torch
import torchaudio
from torch import nn

from harness import shapes
from harness.shapes import JOINT, UPDATE


def exact() -> Callable[[], float]:
    device = _set_up()
    scores = [x.requires_grad_() for x in _tensors(shapes.joint_inputs(), device)]
    targets = _tensors(shapes.targets(JOINT, JOINT.frames), device)

    def step() -> float:
        encoded, predicted, kernel, bias = scores
        loss = _joint_loss(encoded, predicted, kernel.T, bias, targets)
        torch.autograd.grad(loss, scores)
        return loss.item()

    return step


def update(*, with_loss: bool, compiled: bool = False) -> Callable[[], float]:
    device = _set_up()
    model = _Transducer().to(device)
    shapes.check_parameters(sum(weight.numel() for weight in model.parameters()))
    model.output.requires_grad_(with_loss)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, 1e-4, fused=True)
    if compiled:
        for layer in model.encoder.conformer_layers:
            layer.compile()
    waveforms, *targets = _tensors(
        [shapes.waveforms(), *shapes.targets(UPDATE, UPDATE.samples // 640)], device
    )

    def step() -> float:
        encoded, predicted = model(waveforms, *targets[:2])
        if with_loss:
            loss = _joint_loss(encoded, predicted, model.output.weight, model.output.bias, targets)
        else:
            loss = encoded.square().mean() + predicted.square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    step.parameters = sum(weight.numel() for weight in weights)
    return step


class _Transducer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        s = UPDATE
        self.mels = torchaudio.transforms.MelSpectrogram(
            n_fft=512, win_length=400, hop_length=160, n_mels=s.mels
        )
        self.subsample = nn.Sequential(
            nn.Conv2d(1, s.width, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(s.width, s.width, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
        ).to(memory_format=torch.channels_last)
        self.flatten = nn.Linear(s.width * s.mels // 4, s.width)
        self.encoder = torchaudio.models.Conformer(
            s.width, s.heads, 4 * s.width, s.blocks, s.kernel, s.dropout
        )
        self.embedding = nn.Embedding(s.vocabulary, s.predictor)
        self.lstm = nn.LSTM(s.predictor, s.predictor, batch_first=True)
        self.from_encoder, self.from_predictor = nn.Linear(s.width, s.joint), nn.Linear(s.predictor, s.joint)
        self.output = nn.Linear(s.joint, s.vocabulary)

    def forward(self, waveforms: torch.Tensor, labels: torch.Tensor, frames: torch.Tensor) -> tuple:
        features = torch.log(self.mels(waveforms)[..., :-1] + 1e-6).transpose(1, 2)
        x = self.subsample(features[:, None]).permute(0, 2, 3, 1).flatten(2)
        encoded, _ = self.encoder(self.flatten(x), frames)
        predicted, _ = self.lstm(self.embedding(nn.functional.pad(labels, (1, 0))))
        return self.from_encoder(encoded), self.from_predictor(predicted)


def _joint_loss(
    encoded: torch.Tensor, predicted: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, targets: list
) -> torch.Tensor:
    logits = nn.functional.linear((encoded[:, :, None] + predicted[:, None]).tanh_(), weight, bias)
    return torchaudio.functional.rnnt_loss(logits, *targets, blank=0, reduction="sum")


def _set_up() -> str:
    """Turn on what TensorFlow has by default, and name the device."""
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    return "cuda" if torch.cuda.is_available() else "cpu"


def _tensors(arrays: list[np.ndarray], device: str) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]
