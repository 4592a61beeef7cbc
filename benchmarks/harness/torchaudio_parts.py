"""torchaudio's Conformer block and the PyTorch losses, at Conformer-L's sizes, for gpu_programs.py."""

from collections.abc import Callable

import torch
import torchaudio
from torch import nn

WIDTH, HEADS, KERNEL, JOINT, VOCABULARY, FRAME_RATE = 512, 8, 31, 640, 1024, 25
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def conformer_block(rows: int, seconds: float, labels: int) -> Callable[[], float]:
    """It has no relative positions, so it does less than asrkit's."""
    block = torchaudio.models.Conformer(WIDTH, HEADS, 4 * WIDTH, 1, KERNEL, dropout=0.1).to(DEVICE)
    _, frames, _ = _targets(rows, seconds, labels)
    x = _normal(rows, int(frames[0]), WIDTH)
    return _both_passes(lambda: block(x, frames)[0].sum(), [x, *block.parameters()])


def joint_and_rnnt_loss(rows: int, seconds: float, labels: int) -> Callable[[], float]:
    """Over the whole lattice, since torchaudio has no pruned loss. Its loss takes no bfloat16."""
    targets, output = _targets(rows, seconds, labels), nn.Linear(JOINT, VOCABULARY).to(DEVICE)
    encoded, predicted = _normal(rows, int(targets[1][0]), 1, JOINT), _normal(rows, 1, labels + 1, JOINT)

    def loss() -> torch.Tensor:
        return torchaudio.functional.rnnt_loss(
            output((encoded + predicted).tanh_()).float(), *targets, blank=0
        )

    return _both_passes(loss, [encoded, predicted, *output.parameters()])


def ctc_loss(rows: int, seconds: float, labels: int) -> Callable[[], float]:
    tokens, *lengths = _targets(rows, seconds, labels)
    logits, lengths = _normal(int(lengths[0][0]), rows, VOCABULARY), [x.cpu() for x in lengths]
    return _both_passes(
        lambda: nn.functional.ctc_loss(logits.float().log_softmax(-1), tokens, *lengths), [logits]
    )


def _both_passes(loss: Callable[[], torch.Tensor], sources: list[torch.Tensor]) -> Callable[[], float]:
    def step() -> float:
        with torch.autocast(DEVICE, torch.bfloat16):
            total = loss()
        torch.autograd.grad(total, sources)
        return total.item()

    return step


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)


def _targets(rows: int, seconds: float, labels: int) -> list[torch.Tensor]:
    """Labels, frame counts and label counts, as ragged as asrkit's."""
    shares = torch.linspace(1, 0.75, rows)
    tensors = (
        torch.randint(1, VOCABULARY, (rows, labels)),
        shares * round(seconds * FRAME_RATE),
        shares * labels,
    )
    return [x.to(DEVICE, torch.int32) for x in tensors]
