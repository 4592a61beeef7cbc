"""Transducer, TDT and CTC losses in stock TensorFlow ops. Each gives -log P per utterance, in float32."""

from asrkit.losses._band import band_covers
from asrkit.losses._ctc import ctc_loss
from asrkit.losses._joint import joint_rnnt_loss
from asrkit.losses._keras import CTCLoss, RNNTLoss
from asrkit.losses._pruned import pruned_rnnt_loss
from asrkit.losses._rnnt import rnnt_loss
from asrkit.losses._tdt import tdt_loss

__all__ = [
    "CTCLoss",
    "RNNTLoss",
    "band_covers",
    "ctc_loss",
    "joint_rnnt_loss",
    "pruned_rnnt_loss",
    "rnnt_loss",
    "tdt_loss",
]
