"""Settings under `finetune` and `language_model`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from asrkit.config._data import Encoding
from asrkit.config._section import Mark, Rate, Section, Share


class LoRASettings(Section):
    """Train low-rank additions to some matrices, and no other loaded weight; `model/` has them merged."""

    rank: PositiveInt = 8
    """Rank of each addition."""
    alpha: PositiveFloat = 16.0
    """Additions are scaled by `alpha / rank`."""
    targets: Annotated[tuple[str, ...], Field(min_length=1)] = ("*attention/*/kernel",)
    """Patterns for the names of the matrices."""


class TopSettings(Section):
    """w2v-BERT: new convolutional layers between the encoder's blocks and the head."""

    layers: PositiveInt = 2
    """Each sees two frames further to either side."""
    dim: PositiveInt = 160
    """Their width."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class FinetuneSettings(Section):
    """Which weights learn, and how fast. A pattern is a weight's name, a part like `encoder`, or a glob."""

    encoder_layers: Annotated[PositiveInt | None, Mark.CHOSEN, Mark.DEFINES_RUN] = None
    """Keep only this many of the lowest layers of the encoder of `init_from`."""
    top: Annotated[TopSettings | None, Mark.CHOSEN, Mark.DEFINES_RUN] = None
    freeze: Annotated[tuple[str, ...], Mark.CHOSEN, Mark.DEFINES_RUN] = ()
    """Patterns for weights that do not learn."""
    freeze_steps: PositiveInt | None = None
    """Thaw them after this many updates."""
    cache_frozen: Annotated[bool, Mark.CHOSEN] = False
    """Run the encoder's frozen first blocks once for each utterance, and keep their output in the run folder
    until the run ends. They then have no dropout, and the only augmentation is `augment.speeds`."""
    lr_multipliers: Annotated[dict[str, PositiveFloat], Mark.CHOSEN] = Field(default_factory=dict)
    """Factors on the learning rate, by pattern. The last match counts."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Layer-wise rate decay: the heads learn at the full rate, and each encoder layer at this share of the
    rate of the one above it."""
    lora: Annotated[LoRASettings | None, Mark.CHOSEN, Mark.DEFINES_RUN] = None
    keep_style: Annotated[bool, Mark.DEFINES_RUN] = False
    """Give one-case transcripts the capitals and punctuation that `init_from` writes, so that it keeps them.
    The training audio is transcribed once for this."""
    sentence_style: Annotated[bool, Mark.CHOSEN, Mark.DEFINES_RUN] = False
    """Give one-case transcripts a capital at the start and a full stop at the end. Whisper is then left free
    in its other capitals and punctuation."""
    interpolation: Annotated[
        tuple[Rate, ...], BeforeValidator(_as_list), Field(min_length=1), Mark.CHOSEN
    ] = (0.0,)
    """The share of the starting weights in those that are evaluated and saved, which holds back forgetting.
    Of several, such as `[0.2, 0.4]`, each is scored and the best is kept."""
    interpolation_multipliers: Annotated[dict[str, NonNegativeFloat], Mark.CHOSEN] = Field(
        default_factory=dict
    )
    """Factors on that share, by pattern. The last match counts, and a share stops at 1."""
    distillation_weight: NonNegativeFloat = 0.0
    """Weight of a loss that keeps the model's predictions near those of `init_from`."""
    timestamp_share: Annotated[Share, Mark.CHOSEN, Mark.DEFINES_RUN] = 0.0
    """Whisper: the share of the rows that are learned with timestamp tokens at their utterances' edges."""
    short_context: Annotated[bool | None, Mark.CHOSEN, Mark.DEFINES_RUN] = None
    """Whisper: attend to each utterance's own length, not to 30 s."""
    language: Annotated[str | None, Mark.CHOSEN, Mark.DEFINES_RUN] = None
    """Whisper: the language code, such as `en`, or `auto` to learn each row in its own."""
    corpus_languages: Annotated[tuple[str | None, ...], Mark.CHOSEN, Mark.DEFINES_RUN] = ()
    """A language for each training corpus, for those of its rows that name none."""
    task: Annotated[Literal["transcribe", "translate"] | None, Mark.DEFINES_RUN] = None
    """Whisper: the task. By default, as in `init_from`."""
    beam: Annotated[int | None, Field(ge=1, le=64), Mark.CHOSEN, Mark.DEFINES_RUN] = None
    """Whisper: the width of the search on dev. The model keeps it, for searches that ask for no other."""

    @property
    def prompt_options(self) -> dict[str, Any]:
        """The options of `load_model` that a model can follow with no training."""
        return self.model_dump(include={"language", "task"})

    @property
    def learned_options(self) -> dict[str, Any]:
        """Those that are set, of the options that it has to be trained for."""
        return self.model_dump(include={"short_context"}, exclude_none=True)


class LanguageModelSettings(Section):
    """An n-gram model of the transcripts. It is tuned on dev when the run ends, and kept if it helps."""

    build: bool | None = None
    """By default it is built for a new CTC head on `init_from`, and for any model if there is `text`."""
    text: Annotated[tuple[str, ...], BeforeValidator(_as_list), Mark.CORPUS_PATH] = ()
    """More text for it: files with a sentence on each line, or corpora."""
    encoding: Encoding | None = None
    """Of those files, if they are not UTF-8."""

    @property
    def is_asked_for(self) -> bool:
        return bool(self.text) if self.build is None else self.build
