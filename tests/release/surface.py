"""The public surface of the asrkit that is imported, as JSON, and what a later one must keep of it."""

import contextlib
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import typing
from unittest import mock

import keras
import pydantic
import typer

import asrkit
from asrkit.cli import main

_CALLED_BY_SYNTAX = {"__call__", "__len__", "__iter__", "__getitem__", "__enter__", "__exit__", "__add__"}
_VARIADIC = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
REQUIRED = "(required)"


def public_names():
    """Each name in an `__all__`, by its full path, with what `describe` says of it."""
    found = (each.name for each in pkgutil.iter_modules(asrkit.__path__) if not each.name.startswith("_"))
    modules = [asrkit, *(importlib.import_module(f"asrkit.{name}") for name in found)]
    return {
        f"{module.__name__}.{name}": describe(getattr(module, name))
        for module in modules
        for name in getattr(module, "__all__", ())
    }


def describe(value):
    if not inspect.isclass(value):
        return {"parameters": _parameters(value)} if callable(value) else {}
    own = [cls for cls in value.__mro__ if cls.__module__.startswith("asrkit")]
    members = {name: {} for name in _attributes(value, own)}
    for name in {name for cls in own for name in vars(cls)}:
        if name in _CALLED_BY_SYNTAX or not name.startswith("_"):
            member = getattr(value, name)
            members[name] = {"parameters": _parameters(member)} if inspect.isroutine(member) else {}
    description = {
        "bases": [cls.__name__ for cls in value.__mro__[1:] if _users_can_name(cls)],
        "members": dict(sorted(members.items())),
    }
    if not issubclass(value, Exception):
        description["parameters"] = _parameters(value.__init__ if issubclass(value, keras.Layer) else value)
    return description


def _users_can_name(cls):
    if cls.__module__.startswith("asrkit"):
        package = importlib.import_module(".".join(cls.__module__.split(".")[:2]))
        return cls.__name__ in getattr(package, "__all__", ())
    return cls in (keras.Layer, keras.Model, keras.Loss, tuple, ValueError, Exception)


def _attributes(value, own):
    """Fields and attributes of instances. Of a layer's, only its arguments and the documented ones count."""
    names = {name for cls in own for name in inspect.get_annotations(cls)}
    for cls in own:
        assigned = set(re.findall(r"\bself\.(\w+)\b(?![(.\[])(?=[^=\n]*=[^=])", inspect.getsource(cls)))
        if issubclass(value, keras.Layer) and not issubclass(value, keras.Model):
            documented = (cls.__doc__ or "").partition("Attributes:")[2]
            assigned &= {*inspect.signature(value.__init__).parameters, *re.findall(r"\w+", documented)}
        names |= assigned
    return {name for name in names if not name.startswith("_")}


def _parameters(function):
    """`name` or `name=default` for each, with a `*` where the keyword-only ones begin."""
    texts = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        if parameter.kind.name == "KEYWORD_ONLY" and not any(text.startswith("*") for text in texts):
            texts.append("*")
        default = "" if parameter.default is parameter.empty else f"={_spelled(parameter.default)}"
        texts.append(_VARIADIC.get(parameter.kind.name, "") + name + default)
    return texts


def _spelled(default):
    if inspect.isroutine(default):
        return "(a function)"
    if isinstance(default, pydantic.BaseModel) or dataclasses.is_dataclass(default):
        return "(its fields' defaults)"  # Which are compared in their own place.
    return repr(default.value if isinstance(default, enum.Enum) else default)


def broken_parameters(released, current):
    """Why a call that fitted the `released` parameters might not mean the same to the `current` ones."""
    was, now = (dict(text.partition("=")[::2] for text in texts) for texts in (released, current))
    for name, default in was.items():
        if name.startswith("**"):
            if not any(other.startswith("**") for other in now):
                yield f"{name} is gone"
        elif name not in now:
            if name != "*":
                yield f"{name} is gone"
        elif default and now[name] != default:
            yield f"the default of {name} was {default}, and is {now[name] or 'gone'}"
    for name in now.keys() - was.keys():
        if not now[name] and not name.startswith("*"):
            yield f"{name} is new and has no default"
    if _by_position(now)[: len(_by_position(was))] != _by_position(was):
        yield f"the order was {_by_position(was)}, and is {_by_position(now)}"


def _by_position(names):
    names = list(names)
    return names[: next((index for index, name in enumerate(names) if name.startswith("*")), len(names))]


def broken_name(released, value):
    """What `value` no longer offers of its `released` description."""
    current = describe(value)
    if "parameters" in released:
        yield from broken_parameters(released["parameters"], current["parameters"])
    for base in set(released.get("bases", ())) - set(current.get("bases", ())):
        yield f"it is no longer a {base}"
    for name, member in released.get("members", {}).items():
        if name not in current["members"] and not hasattr(value, name):
            yield f"{name} is gone"
        elif "parameters" in member:
            faults = broken_parameters(member["parameters"], _parameters(getattr(value, name)))
            yield from (f"{name}(): {fault}" for fault in faults)


def commands():
    """For each command, its arguments in order and its options by flag. `""` holds the global options."""
    with (
        mock.patch.object(typer.core.TyperGroup, "main", autospec=True, side_effect=SystemExit) as started,
        contextlib.suppress(SystemExit),
    ):
        main(["--help"])
    group = started.call_args.args[0]
    return {name: _command(command) for name, command in {"": group, **group.commands}.items()}


def _choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def _command(command):
    described, hints = {}, typing.get_type_hints(command.callback)
    for parameter in command.params:
        default = parameter.default.value if isinstance(parameter.default, enum.Enum) else parameter.default
        facts = {
            "default": REQUIRED if parameter.required else default,
            "many": parameter.multiple or parameter.nargs == -1,
            "flag": getattr(parameter, "is_flag", False),
            "choices": _choices(hints.get(parameter.name)),
        }
        if parameter.param_type_name == "argument":
            described[f"argument {sum(key.startswith('argument') for key in described) + 1}"] = facts
        else:
            described |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    return described


def broken_command(released, current):
    for name, was in released.items():
        now = current.get(name)
        if now is None:
            yield f"{name} is gone"
            continue
        if was["default"] not in (REQUIRED, now["default"]):
            yield f"the default of {name} was {was['default']!r}, and is {now['default']!r}"
        if was["flag"] != now["flag"] or (was["many"] and not now["many"]):
            yield f"{name} takes another number of values"
        if now["choices"] and not (was["choices"] and set(was["choices"]) <= set(now["choices"])):
            yield f"{name} takes only {now['choices']}"
    for name in current.keys() - released.keys():
        if current[name]["default"] == REQUIRED:
            yield f"{name} is new and required"


def leaves(tree, key=""):
    """Nested settings by dotted key."""
    if isinstance(tree, list) and any(isinstance(item, dict) for item in tree):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict) or not tree:
        return {key: tree}
    found = {}
    for name, item in tree.items():
        found |= leaves(item, f"{key}.{name}".lstrip("."))
    return found
