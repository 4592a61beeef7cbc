"""A program written against the release keeps working. Additions pass; removals and new defaults fail."""

import json
import pkgutil

import pytest

from tests.release import surface
from tests.release.probes import RELEASE, resolved, resolved_recipe

NAMES, COMMANDS, SETTINGS, RECIPES = (
    json.loads((RELEASE / "surface" / f"{part}.json").read_bytes())
    for part in ("names", "commands", "settings", "recipes")
)


def changed(released, current):
    return {
        key: (was, current.get(key, "gone")) for key, was in released.items() if current.get(key, ...) != was
    }


def test_every_public_name_keeps_its_members_parameters_and_defaults():
    faults = []
    for path, released in NAMES.items():
        module, _, name = path.rpartition(".")
        if name in pkgutil.resolve_name(module).__all__:
            faults += [f"{path}: {x}" for x in surface.broken_name(released, pkgutil.resolve_name(path))]
        else:
            faults.append(f"{path} is gone")
    assert not faults, "\n".join(faults)


def test_every_command_keeps_its_flags_and_defaults():
    current = surface.commands()
    assert current.keys() >= COMMANDS.keys()
    faults = [
        f"{name}: {x}" for name in COMMANDS for x in surface.broken_command(COMMANDS[name], current[name])
    ]
    assert not faults, "\n".join(faults)


def test_every_setting_keeps_its_default_and_its_choices():
    changes = {given: changed(released, resolved(json.loads(given))) for given, released in SETTINGS.items()}
    assert {given: keys for given, keys in changes.items() if keys} == {}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_keeps_its_meaning(name):
    assert changed(RECIPES[name], resolved_recipe(name)) == {}


@pytest.mark.parametrize(
    ("current", "fault"),
    [
        (["a", "b=1", "*", "c=2"], None),
        (["a=0", "b=1", "c=2", "d=3", "**more"], None),
        (["a", "b=1"], "c is gone"),
        (["a", "b=2", "*", "c=2"], "the default of b was 1, and is 2"),
        (["a", "b=1", "*", "c=2", "d"], "d is new and has no default"),
        (["a", "d=0", "b=1", "*", "c=2"], "the order was ['a', 'b'], and is ['a', 'd', 'b']"),
        (["a", "*", "b=1", "c=2"], "the order was ['a', 'b'], and is ['a']"),
    ],
)
def test_the_comparison_tells_additions_from_breaks(current, fault):
    assert list(surface.broken_parameters(["a", "b=1", "*", "c=2"], current)) == ([fault] if fault else [])
