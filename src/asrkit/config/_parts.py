"""Settings of a model's parts, under the names of the layers' keyword arguments.

Each default is written here alone. The constructors read it through `asrkit.config.defaults`.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from asrkit.config._section import ImportPath, Mark, PartSettings, Rate, Section, Share
from asrkit.config._zipformer import ZipformerSettings

DROPOUT = 0.1


class _MelBands(Section):
    sample_rate: Annotated[int, Field(ge=8000, le=48000)] = 16000
    """Audio is resampled to this rate."""
    mels: Annotated[int, Field(ge=16, le=128)] = 80
    """Mel bands."""


class FrontendSettings(_MelBands):
    """The log-mel front end: 25 ms windows every 10 ms."""

    type: Literal["log_mel"] = "log_mel"
    normalization: Literal["global", "utterance"] = "global"
    """Scale each band by the training set's statistics, or by each utterance's (which cannot stream)."""


class ParakeetFrontendSettings(_MelBands):
    """Parakeet's front end: pre-emphasis, centred windows, and each band scaled over the utterance."""

    type: Literal["parakeet"]
    preemphasis: Share = 0.97
    """The share of each sample that is taken off the next."""


class SpecAugmentSettings(Section):
    """SpecAugment's masks, and its time warping."""

    time_warp: Annotated[NonNegativeInt, Mark.CHOSEN] = 0
    """Move a frame by up to this many, or a fifth of the utterance, and stretch both sides to fit."""
    frequency_masks: Annotated[NonNegativeInt, Mark.CHOSEN] = 2
    """SpecAugment masks across frequency."""
    frequency_share: Annotated[Share, Mark.CHOSEN] = 0.3
    """Widest such mask, as a share of the bands."""
    time_masks: Annotated[NonNegativeInt, Mark.CHOSEN] = 10
    """SpecAugment masks across time."""
    time_share: Annotated[Share, Mark.CHOSEN] = 0.05
    """Widest such mask, as a share of the utterance."""


class _Subsampled(PartSettings):
    subsampling: Literal[1, 2, 4, 8] = 4
    """Feature frames per frame after the strided convolutions."""
    subsampling_kind: Literal["conv2d", "conv1d"] = "conv2d"
    """3×3 convolutions over time and frequency, or much cheaper ones over time alone."""
    subsampling_channels: PositiveInt | None = None
    """Channels of those convolutions; by default the encoder's width."""


class _Attending(Section):
    dim: PositiveInt = 144
    """Width."""
    heads: PositiveInt = 4
    """Attention heads; they must divide `dim`."""
    feed_forward_dim: PositiveInt | None = None
    """Hidden width of the feed-forward modules; by default 4 × `dim`."""

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads or self.dim % 2:
            raise ValueError(f"dim ({self.dim}) must be even and a multiple of heads ({self.heads})")
        return self


class ConformerSettings(_Attending, _Subsampled):
    """Conformer with relative positions."""

    type: Literal["conformer"] = "conformer"
    layers: PositiveInt = 16
    """Blocks."""
    kernel_size: PositiveInt = 31
    """Frames that the depthwise convolution spans."""
    causal: bool = False
    """Convolve over the past alone and attend in chunks, so that the model can stream."""
    chunk_sizes: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (8, 4, 16, 0)
    """If causal: chunk sizes in encoder frames (0: the whole utterance). Each training utterance draws one;
    streams use the first."""
    left_context: PositiveInt = 64
    """If causal: encoder frames before its chunk that a frame attends to."""

    @model_validator(mode="after")
    def _first_chunk_is_finite(self) -> Self:
        if self.causal and not self.chunk_sizes[0]:
            raise ValueError("chunk_sizes must start with the size to stream with, which cannot be 0")
        return self


class FastConformerSettings(_Attending, PartSettings):
    """FastConformer: a Conformer behind 8× depthwise-separable subsampling."""

    type: Literal["fastconformer"]
    layers: PositiveInt = 16
    """Blocks."""
    kernel_size: PositiveInt = 9
    """Frames that the depthwise convolution spans."""
    subsampling: Literal[2, 4, 8, 16] = 8
    """Feature frames per frame after the strided convolutions."""
    subsampling_channels: PositiveInt | None = None
    """Channels of those convolutions; by default the encoder's width, up to 256."""
    attention_context: PositiveInt | None = None
    """Encoder frames on each side that a frame attends to; by default all. With a limit, the work grows in
    proportion to the length."""


class TransformerSettings(_Attending, _Subsampled):
    """Transformer with sinusoidal positions."""

    type: Literal["transformer"]
    layers: PositiveInt = 6
    """Blocks."""


class RNNSettings(_Subsampled):
    """A stack of LSTM or GRU layers."""

    type: Literal["rnn"]
    cell: Literal["lstm", "gru"] = "lstm"
    """The cell, which also names the layers (`encoder/lstm_0`)."""
    layers: PositiveInt = 4
    """Recurrent layers."""
    units: PositiveInt = 512
    """Units per layer and direction."""
    bidirectional: bool = False
    """Also run backwards in time; such a model cannot stream."""
    projection: PositiveInt | None = None
    """Project each layer's output to this width."""
    time_reduction: tuple[PositiveInt, ...] = ()
    """Frames to stack into one after each layer: `[1, 2]` halves the rate after the second layer."""


class DeepSpeechSettings(PartSettings):
    """DeepSpeech: dense layers over a window of frames, a recurrent layer, one more dense layer."""

    type: Literal["deepspeech"]
    units: PositiveInt = 2048
    """Width of every layer."""
    dense_layers: PositiveInt = 3
    """Dense layers before the recurrent one."""
    context: NonNegativeInt = 9
    """Feature frames on each side of the window's centre."""
    stride: PositiveInt = 2
    """Feature frames between windows."""
    cell: Literal["lstm", "gru"] = "lstm"
    """The recurrent cell."""
    bidirectional: bool = False
    """Also run backwards in time."""


class ClassSettings(Section):
    """A class of your own; see [Extending asrkit](architecture.md)."""

    path: ImportPath
    """Its import path, such as `my_package.parts:MyClass`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for its constructor."""


class CustomSettings(ClassSettings):
    """Your own `Frontend` or `Encoder`. A plain Keras layer can be an encoder too."""

    type: Literal["custom"]


class _Head(PartSettings):
    loss_weight: PositiveFloat = 1.0
    """This head's weight in the total loss."""


class CTCSettings(_Head):
    """A CTC head."""

    intermediate_layers: tuple[NonNegativeInt, ...] = ()
    """Encoder layers, counted from 0, whose outputs also get the CTC loss."""
    intermediate_weight: Share = 0.3
    """Their share of this head's loss."""
    consistency_weight: NonNegativeFloat = 0.0
    """CR-CTC: train on two augmented views, and weigh their disagreement by this (0.2 is usual)."""
    blank_lead: NonNegativeFloat = 0.0
    """The blank's first bias. On features that already tell sounds apart, a lead gives better alignments."""


class _Transducer(_Head):
    predictor: Literal["lstm", "gru", "stateless"] = "lstm"
    """The prediction network."""
    predictor_dim: PositiveInt = 320
    """Its width."""
    predictor_layers: PositiveInt = 1
    """Its recurrent layers."""
    embedding_dim: PositiveInt | None = None
    """Width of the label embedding; by default `predictor_dim`."""
    context_size: PositiveInt = 2
    """Labels that a stateless predictor sees."""
    joint_dim: PositiveInt = 320
    """Width of the joint network."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The joint network's activation."""
    loss: Literal["pruned", "exact"] = "pruned"
    """Run the joint on a band of the lattice, or on all of it."""
    band_width: Annotated[int, Field(ge=2)] = 5
    """Label positions per frame in the band."""
    simple_weight: PositiveFloat = 0.5
    """Weight of the simple joiner's loss after the warm-up."""
    label_only_scale: Share = 0.0
    """Share of the simple joiner's log-probabilities that comes from the predictor alone (icefall: 0.25)."""
    pruned_warmup_steps: NonNegativeInt = 2000
    """Updates over which the pruned term's weight rises from 0.1 to 1 and the simple term's falls from 1."""
    predictor_delay_steps: NonNegativeInt = 0
    """Hold the predictor's output at zero for this many updates, so that the model has to listen."""
    predictor_fade_steps: NonNegativeInt = 0
    """Then fade it in over this many updates."""
    predictor_drop_share: Rate = 0.0
    """Share of training utterances whose predictor output is zeroed."""
    label_noise: Rate = 0.0
    """Share of the predictor's input labels replaced by random ones in training."""


class TransducerSettings(_Transducer):
    """A transducer head: prediction network and joint."""

    type: Literal["transducer"] = "transducer"
    monotonic: bool = False
    """Allow one label per frame: a label uses up its frame, as a blank does. It helps on small corpora."""


class TDTSettings(_Transducer):
    """A token-and-duration transducer: its joint also says by how many frames to move on."""

    type: Literal["tdt"]
    durations: tuple[NonNegativeInt, ...] = (0, 1, 2, 3, 4)
    """The numbers of frames to choose from, rising. They include 1, and for the pruned loss 0."""
    sigma: NonNegativeFloat = 0.02
    """Taken off each token's log probability in the loss, which favours long durations."""

    @model_validator(mode="after")
    def _durations_reach_every_length(self) -> Self:
        durations = list(self.durations)
        if 1 not in durations or durations != sorted(set(durations)):
            raise ValueError(f"durations must rise from 0 or 1, and include 1, unlike {durations}")
        if self.loss == "pruned" and 0 not in durations:
            raise ValueError("the pruned loss needs the duration 0: add it, or set loss to exact")
        return self


class AttentionSettings(_Head):
    """What attention decoders share."""

    label_smoothing: Rate = 0.1
    """Probability spread over all tokens in the target."""
    label_noise: Rate = 0.0
    """Share of the decoder's input labels replaced by random ones in training."""
    monotonic_prior: NonNegativeFloat = 0.0
    """For small corpora: learn to count labels along the audio, and draw attention for the nth label towards
    where the count passes n, this strongly."""


class LASSettings(AttentionSettings):
    """The Listen-Attend-Spell decoder."""

    type: Literal["las"]
    cell: Literal["lstm", "gru"] = "lstm"
    """The recurrent cell."""
    layers: PositiveInt = 2
    """Recurrent layers."""
    units: PositiveInt = 1024
    """Units per layer."""
    embedding_dim: PositiveInt = 96
    """Width of the label embedding."""
    attention: Literal["additive", "location"] = "location"
    """Attend by content alone, or also by the previous step's weights."""
    attention_dim: PositiveInt = 128
    """Hidden width of the attention."""


class TransformerDecoderSettings(_Attending, AttentionSettings):
    """The Transformer decoder."""

    type: Literal["transformer"] = "transformer"
    layers: PositiveInt = 4
    """Blocks."""


EncoderSettings = Annotated[
    ConformerSettings
    | FastConformerSettings
    | ZipformerSettings
    | TransformerSettings
    | RNNSettings
    | DeepSpeechSettings
    | CustomSettings,
    Field(discriminator="type"),
]
DecoderSettings = Annotated[LASSettings | TransformerDecoderSettings, Field(discriminator="type")]
