"""How to install an optional part. asrkit is not on PyPI, so a hint names the part's own packages."""

import importlib.metadata
import shlex

from packaging.requirements import Requirement


def install_hint(extra: str) -> str:
    """A command that installs what the extra needs, however asrkit itself was installed."""
    try:
        requirements = [Requirement(line) for line in importlib.metadata.requires("asrkit") or ()]
    except importlib.metadata.PackageNotFoundError:  # It runs from a checkout that was never installed.
        return f"pip install '.[{extra}]'"
    needed = []
    for requirement in requirements:
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            needed.append(str(requirement))
    return shlex.join(["pip", "install", *needed])
