"""Keras layers over `(x, lengths)`, batch first. In training they take a `seed`, or draw a fresh one."""

from asrkit.layers._attention import (
    attend,
    attention_weights,
    chunk_mask,
    merge_heads,
    relative_offsets,
    relative_scores,
    split_heads,
    weighted_values,
)
from asrkit.layers._clock import Clock, clock_at, current_clock
from asrkit.layers._conformer import ConformerBlock, ConformerContext
from asrkit.layers._convolution import convolve, convolve_2d, depthwise_convolve, depthwise_convolve_2d
from asrkit.layers._frontend import Frontend, LogMel
from asrkit.layers._functional import (
    add_bias,
    dense,
    embed,
    feed_forward,
    gelu,
    layer_norm,
    masked_softmax,
    sinusoids,
    swish,
    valid_frames,
    window_count,
    zero_padding,
)
from asrkit.layers._kaldi import KALDI_HOP, KALDI_RATE, KALDI_WINDOW, kaldi_log_mel
from asrkit.layers._learning import Dependence, current_learning, learning
from asrkit.layers._mel import mel_filters
from asrkit.layers._module import (
    Module,
    Params,
    State,
    dense_kernels,
    one_of,
    positional_names,
    register,
    scoped,
    uninitialized,
    unscoped,
)
from asrkit.layers._packed_conformer import packed_outputs
from asrkit.layers._probes import probe, probing
from asrkit.layers._random import dropout, fold, fresh_seed, training_seed, uniform_per_row
from asrkit.layers._recurrence import STATE_NAMES, cell_step
from asrkit.layers._rnn import RNN, RNNStack
from asrkit.layers._scan import recur, scan, states_before
from asrkit.layers._spans import span_by_span
from asrkit.layers._spec_augment import SpecAugment
from asrkit.layers._spectrum import power_spectrogram
from asrkit.layers._subsampling import SeparableSubsampling, Subsampling
from asrkit.layers._transformer import TransformerBlock, encoder_outputs
from asrkit.layers._tuned.fused_attention import AttentionKind

__all__ = [
    "Clock",
    "Frontend",
    "LogMel",
    "Module",
    "SpecAugment",
    "clock_at",
    "current_clock",
    "dense",
    "dropout",
    "fold",
    "layer_norm",
    "uniform_per_row",
    "valid_frames",
    "zero_padding",
]
