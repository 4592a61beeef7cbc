"""The update rules by name."""

from asrkit._choices import choose
from asrkit.config import OptimizerSettings
from asrkit.optim._muon import Muon
from asrkit.optim._rules import SGD, Adam, AdamW, UpdateRule

UPDATE_RULES: dict[str, type[UpdateRule]] = {"adamw": AdamW, "adam": Adam, "sgd": SGD, "muon": Muon}


def make_rule(settings: OptimizerSettings) -> UpdateRule:
    return choose(
        "update rule", settings.name, UPDATE_RULES, UpdateRule, settings.options, settings.model_dump()
    )
