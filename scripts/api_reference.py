"""Write docs/api.md: each name in an `__all__`, as its source without the bodies."""

import ast
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import asrkit
from asrkit.config import defaults

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"

_INTRODUCTION = """\
# API reference

Every public name, generated from the source by `make docs`. A name is public if its package lists it in
`__all__`; import it from that package. Sequences travel as `(x, lengths)`, batch first.
"""
_SHOWN_SPECIAL_METHODS = {"__init__", "__call__", "__len__", "__iter__", "__getitem__"}
_SHOWN_DECORATORS = (
    "property",
    "classmethod",
    "staticmethod",
    "abstractmethod",
    "dataclass",
    "contextmanager",
)


def render() -> str:
    names = (each.name for each in pkgutil.iter_modules(asrkit.__path__) if not each.name.startswith("_"))
    packages = [importlib.import_module(f"asrkit.{name}") for name in sorted(names)]
    packages = [package for package in packages if getattr(package, "__all__", None)]
    public = [getattr(package, name) for package in packages for name in package.__all__]
    lines = [_INTRODUCTION, "| Package | Names |", "|---|---|"]
    lines += [f"| `asrkit` | {', '.join(f'`{name}`' for name in asrkit.__all__)}, as below |"]
    for package in packages:
        link = f"[`{package.__name__}`](#{package.__name__.replace('.', '')})"
        lines.append(f"| {link} | {', '.join(f'`{name}`' for name in package.__all__)} |")
    for package in packages:
        lines += _section(package, public)
    return "\n".join(lines) + "\n"


def _section(package: ModuleType, public: list[Any]) -> list[str]:
    stubs = [_stub(name, getattr(package, name), public) for name in package.__all__]
    stubs = [
        re.sub(r"\bdefaults\.([\w.]+)", lambda key: repr(attrgetter(key[1])(defaults)), x) for x in stubs
    ]
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PAGE.with_suffix(".py"))]
    code = subprocess.check_output(formatter, input="\n".join(stubs), encoding="utf-8")
    return ["", f"## {package.__name__}", "", inspect.getdoc(package) or "", "", f"```python\n{code}```"]


def _stub(name: str, value: Any, public: list[Any]) -> str:
    if inspect.isfunction(inspect.unwrap(value)):
        return ast.unparse(_without_body(_definition(inspect.unwrap(value))))
    if not inspect.isclass(value):
        return f"{name}: {type(value).__name__}"
    node, members = _definition(value), {}
    docstring = node.body[:1] if ast.get_docstring(node) else []
    # What a class inherits from one that users cannot import is shown as its own.
    for cls in value.__mro__:
        if cls is not value and (
            any(cls is each for each in public) or not cls.__module__.startswith("asrkit")
        ):
            break
        node.bases = _definition(cls).bases
        for member_name, statements in _members(_definition(cls)):
            members.setdefault(member_name, statements)
    node.body = docstring + [line for statements in members.values() for line in statements] or [ast.Pass()]
    node.decorator_list = _shown(node.decorator_list)
    return ast.unparse(node)


def _definition(value: Any) -> Any:
    module = ast.parse(inspect.getsource(sys.modules[value.__module__]))
    return [node for node in module.body if getattr(node, "name", None) == value.__name__][-1]


def _members(node: ast.ClassDef) -> Iterator[tuple[str, list[ast.stmt]]]:
    """Public methods, and fields with the docstring that follows them."""
    for statement, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(statement, ast.FunctionDef):
            if statement.name in _SHOWN_SPECIAL_METHODS or not statement.name.startswith("_"):
                yield statement.name, [_without_body(statement)]
        elif isinstance(statement, ast.AnnAssign) and not ast.unparse(statement.target).startswith("_"):
            if isinstance(following, ast.Expr):
                yield ast.unparse(statement.target), [statement, following]
            else:
                yield ast.unparse(statement.target), [statement]


def _without_body(node: ast.FunctionDef) -> ast.FunctionDef:
    node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ast.Constant(...))]
    node.decorator_list = _shown(node.decorator_list)
    return node


def _shown(decorators: list[ast.expr]) -> list[ast.expr]:
    return [each for each in decorators if any(word in ast.unparse(each) for word in _SHOWN_DECORATORS)]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
