"""The update rules by name."""

from asrkit._choices import choose
from asrkit.config import OptimizerSettings
from asrkit.optim._muon import Muon
from asrkit.optim._rules import SGD, Adam, AdamW, UpdateRule
from asrkit.optim._scaled_adam import ScaledAdam

UPDATE_RULES: dict[str, type[UpdateRule]] = {
    "adamw": AdamW,
    "adam": Adam,
    "sgd": SGD,
    "muon": Muon,
    "scaled_adam": ScaledAdam,
}


def make_rule(settings: OptimizerSettings) -> UpdateRule:
    return choose(
        "update rule", settings.name, UPDATE_RULES, UpdateRule, settings.options, settings.model_dump()
    )
