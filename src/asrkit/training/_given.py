"""The parts of a run that come from Python, in place of the config's."""

import dataclasses
from collections.abc import Callable

from asrkit._choices import choose
from asrkit.config import Config
from asrkit.models import Objective, SpeechModel
from asrkit.text import Tokenizer


@dataclasses.dataclass(frozen=True)
class Given:
    model: SpeechModel | Callable[[Tokenizer], SpeechModel] | None = None
    tokenizer: Tokenizer | None = None
    objective: Objective | None = None

    @property
    def built_model(self) -> SpeechModel | None:
        return self.model if isinstance(self.model, SpeechModel) else None

    def model_to_survey(self) -> object:
        """A function that comes with its tokenizer may load a trained model, which only a call shows."""
        if self.model and not self.built_model and self.tokenizer:
            return self.model(self.tokenizer)
        return self.model

    @property
    def classes(self) -> dict[str, str]:
        """What a resume must be given again. A model's arguments are compared once it is built."""
        classes = {"model": "given in Python"} if self.model else {}
        if self.objective is not None:
            classes["objective"] = type(self.objective).__qualname__
        return classes

    def objective_for(self, config: Config) -> Objective:
        if self.objective is not None:
            return self.objective
        if config.objective is None:
            return Objective()
        return choose("objective", config.objective.path, {}, Objective, config.objective.options)
