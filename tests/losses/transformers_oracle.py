"""Write golden_tdt.npz: random logits, with the TDT loss and gradients that transformers 5.27 gives.

python tests/losses/transformers_oracle.py  # In an environment with torch and transformers.
"""

from pathlib import Path

import numpy as np
import torch
from transformers.loss.loss_tdt import tdt_loss

DURATIONS, BLANK, SIGMA = [0, 1, 2, 3, 4], 4, 0.02

random = np.random.default_rng(0)
logits = {
    name: random.standard_normal((2, 48, 11, 5), np.float32) for name in ("token_logits", "duration_logits")
}
targets = {
    "labels": random.integers(BLANK, size=(2, 10)),
    "logit_lengths": np.array([48, 29]),
    "label_lengths": np.array([10, 6]),
}
leaves = [torch.tensor(x, requires_grad=True) for x in logits.values()]
loss = tdt_loss(*leaves, *map(torch.tensor, targets.values()), BLANK, DURATIONS, SIGMA, reduction="none")
of_tokens, of_durations = torch.autograd.grad(loss.sum(), leaves)
np.savez_compressed(
    Path(__file__).with_name("golden_tdt.npz"),
    **logits,
    **targets,
    durations=DURATIONS,
    blank=BLANK,
    sigma=SIGMA,
    loss=loss.detach(),
    of_tokens=of_tokens,
    of_durations=of_durations,
)
