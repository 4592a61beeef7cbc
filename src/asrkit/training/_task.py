"""What a run learns: its corpora, tokenizer, model, objective and batches."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit._console import log
from asrkit.config import Config, CorpusSettings
from asrkit.corpora import Corpus, read_corpus
from asrkit.data import LabelFormat, Noise, Position, Reverb, TrainingData, prepare, split_dev
from asrkit.errors import ConfigError, DataError
from asrkit.layers import SpecAugment
from asrkit.models import Objective, SpeechModel, build_model, describe_model, trial_batch
from asrkit.pretrained import StoredModel
from asrkit.runtime import Runtime, has_native_bfloat16, set_tf32
from asrkit.store import assign_weights, build_stored, read_folder, read_model
from asrkit.text import Tokenizer
from asrkit.training import _blueprint
from asrkit.training._checkpoints import Checkpoint
from asrkit.training._choices import choose
from asrkit.training._distillation import Distillation
from asrkit.training._identity import check_resume, check_same_model, identify, weights_digest
from asrkit.training._parameters import Parameters
from asrkit.training._style import hear, in_sentences, restyled, with_texts
from asrkit.training._transfer import transfer
from asrkit.training._update_rules import make_rule
from asrkit.training._validation import corpus_names

Phase = Callable[[str], contextlib.AbstractContextManager[Any]]

_UTTERANCES_FOR_STATISTICS = 128


@dataclasses.dataclass(frozen=True)
class Given:
    """The parts that come from Python, in place of the config's."""

    model: SpeechModel | Callable[[Tokenizer], SpeechModel] | None = None
    tokenizer: Tokenizer | None = None
    objective: Objective | None = None

    @property
    def built_model(self) -> SpeechModel | None:
        return self.model if isinstance(self.model, SpeechModel) else None


class Task:
    """A new run's parts or, with a checkpoint, that run's.

    Args:
        phase: Names what is being done.
        trial: Do not transcribe the corpora for `finetune.keep_style`, which would write to the run folder.

    Attributes:
        train, dev: The corpora. A dev corpus that is held out of training comes first.
        dev_by_name, guards: The dev corpora by name, and by how much each guard may worsen.
        loaded: The weights that came from `init_from`.
        plan_changed: Whether the batches are planned differently than at the checkpoint.
    """

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        *,
        given: Given | None = None,
        checkpoint: Checkpoint | None = None,
        phase: Phase = contextlib.nullcontext,
        trial: bool = False,
    ) -> None:
        self.config, self._runtime, self._given = config, runtime, given or Given()
        self.objective, rule = self._choose_objective(), make_rule(config.optimizer)
        with phase("reading the corpora"):  # First, so that a wrong path does not wait for a download.
            train = self._open(config.data.train, transcripts=self.objective.needs_labels)
            dev = self._open(config.data.dev, transcripts=True)
        with phase("reading the model to start from"):
            start = read_folder(checkpoint.folder) if checkpoint else self._read_init_from()
            original = None  # `init_from`, if the run goes on needing it.
            if any(config.finetune.interpolation) or config.finetune.distillation_weight:
                original = self._read_original()

        with phase("preparing the data"):
            built = self._given.built_model
            rate = built.sample_rate if built else _blueprint.sample_rate(config, start)
            # A resumed run keeps its utterances, even if a decoder installed since could read more.
            preparing: dict[str, Any] = {
                "cache_dir": config.data.cache_dir,
                "sample_rate": rate,
                "retry_unreadable": not checkpoint,
            }
            self.train = [prepare(corpus, **preparing) for corpus in train]
            self.dev = [prepare(corpus, **preparing) for corpus in dev]
            self.identity = identify(config, self.train, self.dev, self._given_classes())
            if original:
                self.identity["start"] = weights_digest(original.weights)
        runtime.agree({f"data.{name}": "; ".join(each) for name, each in self.identity["corpora"].items()})
        self.plan_changed = check_resume(checkpoint.identity, self.identity) if checkpoint else False
        self._check_corpora()
        self._arrange_dev()
        if not self.objective.needs_labels:
            self.train = [with_texts(shards, [""] * len(shards)) for shards in self.train]
        elif config.finetune.keep_style:
            with phase("transcribing the training data"):
                heard = [] if trial else hear(self.train, config, runtime, bool(checkpoint))
                self.train = restyled(self.train, heard, config.finetune.language)
        elif config.finetune.sentence_style:
            language = config.finetune.language or config.tokenizer.language
            self.train = [in_sentences(shards, language) for shards in self.train]

        with phase("making the tokenizer"):
            self.tokenizer = start.tokenizer if checkpoint and start else self._make_tokenizer(start)
        runtime.agree({"tokenizer": self.tokenizer.fingerprint})

        with phase("building the model"):
            keras.utils.set_random_seed(config.seed)
            set_tf32(config.train.tf32)
            self.model, self.loaded = self._make_model(start, checkpoint)
            self._check_model(rate)
            for head in self.model.heads.values() if config.finetune.sentence_style else ():
                head.leave_style_free(self.tokenizer)
            with self._scope():
                if original and config.finetune.distillation_weight:
                    self.objective = self._distillation(original)
                self._build_objective()
                self.parameters = Parameters(
                    self.model, self.objective, rule, config.finetune, set(self.loaded)
                )
            if original and any(config.finetune.interpolation):
                moving = self.parameters.learning_names(True) & set(self.loaded)
                self.parameters.start_values = {name: original.weights[name] for name in moving}

        with phase("planning the batches"):
            self.data = self._plan_batches()
            frontend = {f"frontend/{name}" for name in self.model.frontend.named_weights()}
            if not (
                checkpoint or self.model.frontend.is_adapted or (frontend and frontend <= set(self.loaded))
            ):
                self.model.frontend.adapt(self.data.sample_audio(_UTTERANCES_FOR_STATISTICS))
        self._note_longest_utterance(start)

    @property
    def precision(self) -> str:
        return self.model.encoder.compute_dtype

    @property
    def is_loaded_whole(self) -> bool:
        return set(self.loaded) == self.model.named_weights().keys()

    @property
    def start_was_changed(self) -> bool:
        """Whether the model is `init_from` but for an option, such as a context, that it has yet to learn.

        Step 0 is then `init_from` itself, so that the score to beat is one that the user really had.
        """
        return self.is_loaded_whole and bool(self.config.finetune.learned_options)

    def total_steps(self, step: int = 0, position: Position | None = None) -> int:
        """The run's length in updates, given that `step` of them have led to `position` in the data."""
        settings, position = self.config.train, position or Position()
        if settings.max_epochs is None:
            assert settings.max_steps is not None
            return settings.max_steps
        total = step - position.update
        for epoch in range(position.epoch, settings.max_epochs):
            total += self.data.updates_in_epoch(epoch)
            if settings.max_steps is not None and total >= settings.max_steps:
                return settings.max_steps
        return total

    def _choose_objective(self) -> Objective:
        settings = self.config.objective
        if self._given.objective is not None:
            return self._given.objective
        if settings is None:
            return Objective()
        return choose("objective", settings.path, {}, Objective, settings.options)

    def _given_classes(self) -> dict[str, str]:
        """What a resume must be given again. A model's arguments are compared once it is built."""
        classes = {"model": "given in Python"} if self._given.model else {}
        if self._given.objective is not None:
            classes["objective"] = type(self._given.objective).__qualname__
        return classes

    def _open(self, corpora: Sequence[CorpusSettings], *, transcripts: bool) -> list[Corpus]:
        shared: dict[str, Any] = {"cache_dir": self.config.data.cache_dir, "transcripts": transcripts}
        return [
            read_corpus(each.path, **each.model_dump(exclude={"path", "weight", "guard"}), **shared)
            for each in corpora
        ]

    def _read_init_from(self) -> StoredModel | None:
        config = self.config
        options = config.finetune.prompt_options | config.finetune.learned_options
        if config.init_from is not None:
            return read_model(config.init_from, trust_code=config.trust_code, **options)
        if unused := [name for name, value in options.items() if value is not None]:
            raise ConfigError(
                f"finetune.{min(unused)} is an option of a model to start from. Set init_from, or drop it."
            )
        return None

    def _read_original(self) -> StoredModel:
        config = self.config
        return read_model(
            str(config.init_from), trust_code=config.trust_code, **config.finetune.prompt_options
        )

    def _distillation(self, original: StoredModel) -> Objective:
        if self._given.objective is not None:
            raise ConfigError("finetune.distillation_weight is an objective of its own. Drop it, or yours.")
        teacher = build_stored(original, self.config.init_from, precision=self.precision)
        same_tokens = original.tokenizer.pieces == self.tokenizer.pieces
        shared = [name for name in self.model.heads if name in teacher.heads and same_tokens]
        return Distillation(teacher, self.config.finetune.distillation_weight, shared)

    def _arrange_dev(self) -> None:
        settings = self.config.data
        paths, guards = [each.path for each in settings.dev], [each.guard for each in settings.dev]
        if settings.dev_share:
            split = split_dev(self.train[0], settings.dev_share)
            log.info("%s", split.describe())
            self.train[0], self.dev = split.train, [split.dev, *self.dev]
            paths, guards = ["held_out", *paths], [None, *guards]
            self._check_corpora()
        if guards and None not in guards:
            raise ConfigError(
                "Every dev corpus is a guard, so none picks the best model. Add one, or set data.dev_share."
            )
        names = corpus_names(paths)
        self.dev_by_name = dict(zip(names, self.dev, strict=True))
        self.guards = {name: guard for name, guard in zip(names, guards, strict=True) if guard is not None}

    def _check_corpora(self) -> None:
        for shards in self.dev:
            if not len(shards):
                raise DataError(f"data.dev: no entry of {shards.source} can be read. See `asrkit inspect`.")
            if not any(text.strip() for text in shards.texts):
                raise DataError(
                    f"data.dev: every transcript of {shards.source} is empty, so no error rate can be "
                    "measured on it. Check which column holds the text, with `asrkit inspect`."
                )
        if not any(map(len, self.train)):
            first = next(problem for shards in self.train for problem in shards.problems)
            raise DataError(
                f"data.train: no entry can be read. The first is {first.id}: {first.reason.rstrip('.')}. "
                "`asrkit inspect` lists them all."
            )

    def _make_tokenizer(self, start: StoredModel | None) -> Tokenizer:
        if self._given.tokenizer is not None:
            return self._given.tokenizer
        if not self.objective.needs_labels:
            return start.tokenizer if start else _blueprint.empty_tokenizer()
        return _blueprint.make_tokenizer(self.config, start, self.train)

    def _scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where weights are made: on every device, unless the model's are already on one."""
        return contextlib.nullcontext() if self._given.built_model else self._runtime.strategy.scope()

    def _make_model(
        self, start: StoredModel | None, checkpoint: Checkpoint | None
    ) -> tuple[SpeechModel, list[str]]:
        config, given = self.config, self._given
        precision = config.train.precision
        if precision == "auto":
            precision = "bfloat16" if has_native_bfloat16(self._runtime.target) else "float32"
        masks = config.augment.model_dump(exclude={"speeds", "noise", "reverb"})
        options: dict[str, Any] = {"precision": precision, "augment": SpecAugment(**masks)}

        with self._scope():
            if given.model is not None:
                log.info(
                    "The model comes from Python, so model, train.precision and augment's masks are its own."
                )
                model = given.built_model or given.model(self.tokenizer)
                if not isinstance(model, SpeechModel):
                    raise ConfigError(
                        f"model gives a {type(model).__name__}. Give an asrkit.models.SpeechModel."
                    )
            elif checkpoint and start:
                return build_stored(start, checkpoint.folder, **options), checkpoint.loaded
            else:
                spec = _blueprint.make_spec(
                    config, start, self.tokenizer, labelled=self.objective.needs_labels
                )
                model = build_model(spec, **options)

        if checkpoint and start:
            check_same_model(start.spec, describe_model(model), config.run_dir)
            assign_weights(model, start.weights, checkpoint.folder)
            return model, checkpoint.loaded
        if start:
            return model, transfer(
                start, model, self.tokenizer, str(config.init_from), extended=config.tokenizer.extends
            )
        return model, list(model.named_weights()) if given.built_model and config.finetune.lora else []

    def _check_model(self, rate: int) -> None:
        model = self.model
        describe_model(model)  # What cannot be saved must not wait for the first checkpoint.
        if model.sample_rate != rate:
            raise ConfigError(
                f"The model takes audio at {model.sample_rate} Hz, but the corpora were prepared at {rate}. "
                f"Set model.frontend.sample_rate={model.sample_rate}."
            )
        for name, head in model.heads.items():
            if self.objective.needs_labels and head.vocab_size < self.tokenizer.vocab_size:
                raise ConfigError(
                    f"The head {name} has {head.vocab_size} tokens, but the tokenizer has "
                    f"{self.tokenizer.vocab_size}. Pass the model's tokenizer to train, or a function that "
                    "builds the model for a tokenizer."
                )
        if type(self.objective) is Objective and not model.heads:
            raise ConfigError("The model has no head, so it has no loss. Give it one, or set objective.")
        if self.dev and not any(head.decodes for head in model.heads.values()):
            raise ConfigError(
                "data.dev is scored by decoding, and no head of the model decodes. Set data.dev=[]."
            )
        if self._given.built_model and self._runtime.worker_count > 1:  # No strategy has made them alike.
            total = sum(float(np.abs(weight.numpy()).sum(dtype=np.float64)) for weight in model.weights)
            self._runtime.agree({"the sum of the model's weights": total})

    def _build_objective(self) -> None:
        """Run a user's objective once, which makes the weights of its Keras layers, and shows its faults."""
        objective = self.objective
        if not objective.built:
            objective.build_for(self.model)
            objective.build(None)
        if type(objective) is not Objective:
            before = [(weight, weight.numpy()) for weight in self.model.non_trainable_weights]
            objective(trial_batch(self.model.sample_rate), model=self.model, seed=tf.constant(0, tf.int64))
            for weight, value in before:
                weight.assign(value)

    def _plan_batches(self) -> TrainingData:
        config, noise, reverb = self.config, self.config.augment.noise, self.config.augment.reverb
        return TrainingData(
            self.train,
            tokenizer=self.tokenizer,
            batch_seconds=config.train.batch_seconds,
            seed=config.seed,
            corpus_weights=[corpus.weight for corpus in config.data.train if corpus.weight] or None,
            speed_factors=config.augment.speeds,
            length_rule=self.model.length_rule,
            labelled=self.objective.needs_labels,
            label_format=self._label_format(),
            noise=Noise(**noise.model_dump()) if noise else None,
            reverb=Reverb(**reverb.model_dump()) if reverb else None,
            **config.data.model_dump(exclude={"train", "dev", "dev_share"}),
        )

    def _label_format(self) -> LabelFormat | None:
        share = self.config.finetune.timestamp_share
        for head in self.model.heads.values():
            if found := head.label_format(self.tokenizer, timestamp_share=share):
                return found
        if share:
            raise ConfigError(
                "finetune.timestamp_share is for Whisper's decoder, which the model lacks. Drop it."
            )
        return None

    def _note_longest_utterance(self, start: StoredModel | None) -> None:
        """Inference cuts long audio to this length. For a published model it stays unknown."""
        model, longest = self.model, self.data.longest_seconds
        known = start.longest_seconds if start else model.longest_seconds
        new = model.named_weights().keys() - set(self.loaded)
        if start is None or known:
            model.longest_seconds = max(longest, known or 0.0)
        elif any(name.split("/")[0] in model.heads for name in new):
            model.longest_seconds = longest  # A new head on a published encoder.
