"""A plan while it is made: what is stated stands, and so does the first choice of each key."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from asrkit._console import log
from asrkit.config import Config, Stated, make_config, spelled_out
from asrkit.pretrained import Advice


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the user stated, and what was chosen beside it."""

    stated: Stated
    choices: tuple[Advice, ...] = ()

    @property
    def values(self) -> dict[str, Any]:
        """Both, by dotted key. `train.minutes` has become a number of updates."""
        stated = {key: value for key, value in self.stated.values.items() if key != "train.minutes"}
        return stated | {key: value for settings, _ in self.choices for key, value in settings.items()}

    @property
    def config(self) -> Config:
        return spelled_out(make_config(self.values))

    def show(self) -> None:
        for settings, reason in self.choices:
            if not settings:
                log.warning("%s.", reason[0].upper() + reason[1:])
                continue
            shown = (f"{key}={x if isinstance(x, str) else json.dumps(x)}" for key, x in settings.items())
            log.info("%s:\n    %s", reason[0].upper() + reason[1:], " ".join(shown))


class Draft:
    def __init__(self, stated: Stated) -> None:
        self.stated, self._choices = stated, list[Advice]()
        self._notes: list[Advice] = []

    @property
    def plan(self) -> Plan:
        return Plan(self.stated, (*(choice for choice in self._choices if choice.settings), *self._notes))

    @property
    def config(self) -> Config:
        """The settings so far."""
        return make_config(self.plan.values)

    def is_open(self, key: str) -> bool:
        return key not in self.stated and not self.is_chosen(key)

    def is_chosen(self, key: str) -> bool:
        return any(key in choice.settings for choice in self._choices)

    def choose(self, settings: Mapping[str, Any], reason: str) -> None:
        """Set those of the keys that are open. The reason must hold for each on its own."""
        self._choices.append(Advice({key: x for key, x in settings.items() if self.is_open(key)}, reason))

    def note(self, advice: str) -> None:
        """Tell the user what no setting can do."""
        self._notes.append(Advice({}, advice))

    def take(self, advice: Iterable[Advice]) -> None:
        for settings, reason in advice:
            self.choose(settings, reason)

    def settle(self, key: str, value: Any, reason: str) -> None:
        """Say what `auto` comes to, whether or not the user wrote it."""
        self._choices.append(Advice({key: value}, reason))

    def withdraw(self, key: str) -> str | None:
        """Open a chosen key again. Gives the reason that it had."""
        for place, (settings, reason) in enumerate(self._choices):
            if key in settings:
                self._choices[place] = Advice({k: x for k, x in settings.items() if k != key}, reason)
                return reason
        return None

    def revise(self, key: str, value: Any, reason: str) -> None:
        """Change a choice, whose reason then holds too. A stated key stays as it is."""
        earlier = self.withdraw(key)
        self.choose({key: value}, f"{earlier}; {reason}" if earlier else reason)
