"""The settings of a run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from asrkit.config._data import DataSettings
from asrkit.config._devices import parse_devices
from asrkit.config._finetune import FinetuneSettings, LanguageModelSettings
from asrkit.config._model import ModelSettings
from asrkit.config._parts import ClassSettings, SpecAugmentSettings
from asrkit.config._section import ImportPath, Mark, Rate, Section, Share

_Speed = Annotated[float, Field(ge=0.5, le=2)]


class ReverbSettings(Section):
    """Reverberation."""

    folder: Annotated[Path, Mark.INPUT_PATH]
    """A folder of impulse responses."""
    probability: Share = 0.5
    """Share of the utterances that get it."""


class NoiseSettings(Section):
    """Added noise."""

    folder: Annotated[Path, Mark.INPUT_PATH]
    """A folder of noise recordings."""
    probability: Share = 0.5
    """Share of the utterances that get it."""
    snr_db: tuple[float, float] = (5.0, 20.0)
    """Lowest and highest signal-to-noise ratio."""


class AugmentSettings(SpecAugmentSettings):
    """Augmentation, drawn from the seed, the epoch and the utterance."""

    speeds: Annotated[tuple[_Speed, ...], Field(min_length=1), Mark.CHOSEN, Mark.PLANS_BATCHES] = (
        0.9,
        1.0,
        1.1,
    )
    """Speed factors to draw from; `[1.0]` turns perturbation off."""
    noise: NoiseSettings | None = None
    reverb: ReverbSettings | None = None


class TokenizerSettings(Section):
    """The tokenizer, trained from the transcripts at the first run, and the normalisation saved with it."""

    kind: Annotated[Literal["bpe", "unigram", "characters"] | None, Mark.CHOSEN] = None
    """`bpe`, or the tokenizer of `init_from` if that can write the transcripts. With `init_from`, a kind
    makes a new vocabulary."""
    vocab_size: PositiveInt | None = None
    """Tokens, blank included; by default chosen from the amount of text."""
    case: Annotated[Literal["keep", "lower", "upper"], Mark.CHOSEN] = "keep"
    """Fold the transcripts' case."""
    language: str | None = None
    """The transcripts' language, where case depends on it: in `tr` and `az`, `I` pairs with `ı`."""
    punctuation: Annotated[Literal["keep", "remove"], Mark.CHOSEN] = "keep"
    """Remove punctuation from the transcripts."""
    replace: dict[str, str] = Field(default_factory=dict)
    """Strings to replace in the transcripts."""
    add: tuple[str, ...] = ()
    """Characters or words that each become one token of the vocabulary of `init_from`."""
    add_missing: Annotated[bool, Mark.CHOSEN] = False
    """Also add every character of the transcripts that this vocabulary lacks, or spells in several bytes."""

    @property
    def extends(self) -> bool:
        return bool(self.add or self.add_missing)


class OptimizerSettings(Section):
    """The update rule and its schedule. Schedules count updates."""

    name: Annotated[
        Literal["adamw", "adam", "sgd", "muon", "scaled_adam"] | ImportPath, Mark.CHOSEN, Mark.DEFINES_RUN
    ] = "adamw"
    """The update rule, or the import path of your own `UpdateRule`. `muon` orthogonalises the steps of hidden
    matrices, and uses AdamW for the rest. `scaled_adam` steps each weight in proportion to its size."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for your own update rule."""
    lr: Annotated[PositiveFloat, Mark.CHOSEN] = 1e-3
    """Peak learning rate."""
    schedule: Annotated[
        Literal["cosine", "inverse_root", "constant", "linear", "wsd", "eden"] | ImportPath, Mark.CHOSEN
    ] = "cosine"
    """What follows the warm-up, or the import path of your own `Schedule`. At the last update, cosine has
    fallen to 1% of the peak, and linear and `wsd` (warm-up, stable, decay) to almost 0. `eden` falls with
    the updates and the epochs, wherever the run ends."""
    schedule_options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for your own schedule."""
    decay_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    """With `wsd`: the last share of the updates, over which the rate falls."""
    lr_batches: PositiveFloat = 7500.0
    """With `eden`: the updates after which the rate begins to fall as their inverse root."""
    lr_epochs: PositiveFloat = 3.5
    """With `eden`: the same in epochs."""
    warmup_steps: Annotated[NonNegativeInt | None, Mark.CHOSEN] = None
    """Updates of linear warm-up: a tenth of the run, and at most 10,000."""
    weight_decay: Annotated[NonNegativeFloat | None, Mark.CHOSEN] = None
    """For matrices: decoupled in AdamW and Muon (default 0.01), an L2 term in Adam and SGD (default 0)."""
    betas: tuple[Rate, Rate] = (0.9, 0.98)
    """Adam's decay rates."""
    epsilon: PositiveFloat = 1e-8
    """Adam's epsilon."""
    momentum: Rate = 0.0
    """SGD's momentum."""
    clip_norm: Annotated[PositiveFloat | None, Mark.CHOSEN] = 5.0
    """Limit on the global norm of the whole update's gradient; `null` turns clipping off."""
    clipping_scale: PositiveFloat | None = 2.0
    """With `scaled_adam`: limit the norm to this many times the median of recent ones, unless `null`."""

    def warmup_for(self, total_steps: int) -> int:
        return min(total_steps // 10, 10_000) if self.warmup_steps is None else self.warmup_steps


class TrainSettings(Section):
    """The training loop."""

    max_steps: Annotated[PositiveInt | None, Mark.CHOSEN, Mark.LENGTH] = 10000
    """Updates. If `max_epochs` is set and this is not, the epochs alone decide."""
    max_epochs: Annotated[PositiveInt | None, Mark.LENGTH] = None
    """Passes over the training data. The run, and its schedule, end at whichever limit comes first."""
    minutes: PositiveFloat | None = None
    """About how long to take, downloading and preparing aside. A few timed updates turn it into `max_steps`,
    once, when the run begins."""
    batch_seconds: Annotated[PositiveFloat, Mark.CHOSEN, Mark.PLANS_BATCHES] = 120.0
    """Audio per update, over all devices."""
    accumulation_steps: PositiveInt | Literal["auto"] = "auto"
    """Micro-batches per update. `auto` picks a number that fits in memory."""
    precision: Literal["float32", "bfloat16", "float16", "auto"] = "auto"
    """What the layers compute in. Weights and losses stay float32; float16 gets loss scaling. `auto` is
    bfloat16 on GPUs from Ampere on, and float32 elsewhere."""
    tf32: bool = True
    """On GPUs from Ampere on, let float32 matrix products round their inputs to 10 bits, which is faster."""
    xla: bool = True
    """Compile blocks and losses with XLA, once per batch shape."""
    fused_attention: bool = True
    """On a GPU, in bfloat16, use cuDNN's attention if a check at the start finds it right and faster."""
    recompute: bool = False
    """Save memory by running each block again in the backward pass."""
    log_every: Annotated[PositiveInt, Mark.CHOSEN] = 50
    """Updates between lines of metrics.jsonl."""
    eval_every: Annotated[PositiveInt, Mark.CHOSEN] = 1000
    """Updates between evaluations on dev."""
    checkpoint_every: Annotated[PositiveInt, Mark.CHOSEN] = 1000
    """Updates between checkpoints."""
    keep_checkpoints: PositiveInt = 3
    """Checkpoints to keep. With 1, there is no earlier one to fall back on if the disk damages it."""
    metric: Annotated[Literal["wer", "cer"], Mark.CHOSEN] = "wer"
    """What picks `model/` and stops early."""
    patience: Annotated[PositiveInt | None, Mark.LENGTH] = None
    """Stop after this many evaluations without a better score."""
    average_steps: Annotated[NonNegativeInt, Mark.CHOSEN] = 200
    """Keep a running average of the weights over about this many updates, and save it as `model/` when it
    scores better. 0 turns it off."""
    max_bad_updates: PositiveInt = 5
    """Stop after this many non-finite updates in a row."""
    stall_warning_seconds: Annotated[PositiveFloat, Mark.LOCAL] = 600.0
    """Report a phase that has made no progress for this long, with every thread's stack."""
    stall_limit_seconds: Annotated[PositiveFloat, Mark.LOCAL] = 3600.0
    """End the run when a phase has made no progress for this long."""
    max_memory_share: Annotated[float, Field(gt=0, le=1), Mark.LOCAL] = 0.95
    """Checkpoint and stop when the host or container has used this share of its memory."""
    profile: Annotated[tuple[PositiveInt, PositiveInt] | None, Mark.LOCAL] = None
    """First and last update of a TensorFlow profiler trace, written under `tensorboard/`."""

    @model_validator(mode="before")
    @classmethod
    def _epochs_replace_the_default_steps(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("max_epochs") is not None:
            return {"max_steps": None} | values
        return values

    @model_validator(mode="after")
    def _the_run_has_an_end(self) -> Self:
        if self.max_steps is None and self.max_epochs is None:
            raise ValueError("max_steps is null, so the run would never end: set max_steps or max_epochs")
        if self.minutes and self.model_fields_set & {"max_steps", "max_epochs"}:
            raise ValueError("minutes, and max_steps or max_epochs, both set the length: give one")
        return self


class CallbackSettings(Section):
    """A logger or a `Callback` of your own. A plain name or import path stands for `{path: ...}`."""

    path: Literal["wandb", "mlflow"] | ImportPath
    """A built-in logger, or the import path of your class."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for its constructor."""


def _with_path(entry: Any) -> Any:
    return {"path": entry} if isinstance(entry, str) else entry


class ClusterSettings(Section):
    """Several machines. Without `workers`, the standard `TF_CONFIG` variable is used if it is set."""

    workers: tuple[str, ...] | None = None
    """Every worker's `host:port`, in the same order on all of them."""
    index: NonNegativeInt | None = None
    """This worker's place in that list."""
    timeout_seconds: PositiveFloat = 120.0
    """How long to wait for a worker that does not answer."""


class Config(Section):
    """All settings of a run. One that the plan chooses holds a stand-in until then, unless it is set."""

    run_dir: Annotated[Path, Mark.OUTPUT_PATH, Mark.LOCAL]
    """Where the run lives. The same command again resumes it. By default, `runs/` and the config's name."""
    seed: Annotated[int, Field(ge=0, lt=2**32), Mark.DEFINES_RUN] = 0
    """The one seed."""
    devices: Annotated[str | tuple[str, ...], Mark.LOCAL] = "auto"
    """`auto` (every GPU, or else the CPU), `cpu`, `cpu:N`, `gpu`, or a list such as `[gpu:0, gpu:2]`."""
    asserts: Literal["off", "basic", "full"] = "basic"
    """`basic` checks lengths, label ids and finiteness in each step; `full` also finds the layer at fault."""
    init_from: Annotated[str | None, Mark.MODEL_PATH] = None
    """A model folder, run folder or Hugging Face id to fine-tune: its weights and tokenizer, no optimizer."""
    trust_code: Annotated[bool, Mark.LOCAL] = False
    """Let `init_from` import the classes that its model folder names."""
    data: DataSettings
    augment: AugmentSettings = AugmentSettings()
    tokenizer: Annotated[TokenizerSettings, Mark.DEFINES_RUN] = TokenizerSettings()
    model: Annotated[ModelSettings, Mark.DEFINES_RUN] = ModelSettings()
    objective: Annotated[ClassSettings | None, BeforeValidator(_with_path), Mark.DEFINES_RUN] = None
    """Your own `Objective`, in place of the sum of the heads' losses."""
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    language_model: Annotated[LanguageModelSettings, Mark.LOCAL] = LanguageModelSettings()
    cluster: Annotated[ClusterSettings, Mark.LOCAL] = ClusterSettings()
    callbacks: Annotated[
        tuple[Annotated[CallbackSettings, BeforeValidator(_with_path)], ...], Mark.LOCAL
    ] = ()
    """Loggers and callbacks, such as `[wandb, my_package.hooks:Notify]`."""

    @field_validator("devices")
    @classmethod
    def _devices_have_a_known_form(cls, devices: str | tuple[str, ...]) -> str | tuple[str, ...]:
        parse_devices(devices)
        return devices

    @model_validator(mode="after")
    def _style_can_be_kept(self) -> Self:
        rules = self.tokenizer.model_dump(include={"case", "punctuation", "replace"}, exclude_defaults=True)
        if self.finetune.keep_style and self.init_from is None:
            raise ValueError("finetune.keep_style needs init_from, the model whose style is kept")
        if self.finetune.keep_style and rules:
            raise ValueError(
                f"finetune.keep_style and tokenizer.{min(rules)} both rewrite transcripts: set one"
            )
        rivals = {
            "finetune.keep_style": self.finetune.keep_style,
            "tokenizer.case": "case" in rules,
            "tokenizer.punctuation": "punctuation" in rules,
        }
        for key, is_set in rivals.items():
            if is_set and self.finetune.sentence_style:
                raise ValueError(f"finetune.sentence_style and {key} both rewrite transcripts: set one")
        return self

    @model_validator(mode="after")
    def _language_model_can_be_tuned(self) -> Self:
        if self.language_model.is_asked_for and self.data.goes_without_dev:
            raise ValueError("language_model needs a dev corpus to be tuned on: set data.dev")
        return self

    @model_validator(mode="after")
    def _frozen_output_stays(self) -> Self:
        changing = {
            "finetune.freeze_steps": self.finetune.freeze_steps,
            "data.join_seconds": self.data.join_seconds,
            "augment.time_warp": self.augment.time_warp,
            "augment.noise": self.augment.noise,
            "augment.reverb": self.augment.reverb,
        }
        for key, is_set in changing.items():
            if is_set and self.finetune.cache_frozen:
                raise ValueError(f"{key} changes the output that finetune.cache_frozen keeps: set one")
        return self

    @model_validator(mode="after")
    def _there_is_a_start_to_keep(self) -> Self:
        asked = {
            "finetune.encoder_layers": self.finetune.encoder_layers,
            "finetune.top": self.finetune.top,
            "tokenizer.add": self.tokenizer.add,
            "tokenizer.add_missing": self.tokenizer.add_missing,
            "finetune.interpolation": any(self.finetune.interpolation),
            "finetune.distillation_weight": self.finetune.distillation_weight,
            "a guard under data.dev": any(corpus.guard is not None for corpus in self.data.dev),
        }
        for key, is_set in asked.items():
            if is_set and self.init_from is None:
                raise ValueError(f"{key} needs init_from, the model to start from")
            if is_set and key.startswith("tokenizer.") and self.tokenizer.kind:
                raise ValueError(f"{key} extends the vocabulary that tokenizer.kind replaces: set one")
        if len(self.finetune.corpus_languages) not in (0, len(self.data.train)):
            raise ValueError("finetune.corpus_languages needs an entry for each corpus under data.train")
        if len(self.finetune.interpolation) > 1 and self.data.goes_without_dev:
            raise ValueError("finetune.interpolation has several shares, and no dev corpus to choose by")
        if self.finetune.distillation_weight and self.augment.time_warp:
            raise ValueError("augment.time_warp moves the frames that distillation compares: set one")
        if self.finetune.distillation_weight and self.objective:
            raise ValueError("finetune.distillation_weight is an objective of its own: set it or objective")
        return self
