"""The configs that ship with the package, found by name."""

import difflib
import os
from pathlib import Path

from asrkit.errors import ConfigError


def recipe_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "recipes"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "configs"


def recipes() -> dict[str, Path]:
    folder = recipe_folder()
    return {
        file.relative_to(folder).with_suffix("").as_posix(): file for file in sorted(folder.rglob("*.yaml"))
    }


def find_config(name: str, folder: Path, where: str = "") -> Path:
    """The file `name` in `folder`, or else the recipe of that name."""
    for spelling in (name, name.replace("\\", "/")):
        if os.path.isfile(folder / spelling):
            return folder / spelling
    known = recipes()
    recipe = Path(name).as_posix().removeprefix("configs/").removesuffix(".yaml")
    if recipe in known:
        return known[recipe]
    if os.path.exists(folder / name):
        raise ConfigError(f"{where}{folder / name} is not a regular file. Name the YAML file itself.")
    neighbours = [str(Path(name).with_name(file.name)) for file in (folder / name).parent.glob("*.y*ml")]
    nearest = difflib.get_close_matches(name, [*neighbours, *known], n=1)
    fix = f"Did you mean {nearest[0]}?" if nearest else f"The recipes are: {', '.join(known)}."
    raise ConfigError(f"{where}there is no file {folder / name}, and no recipe of that name. {fix}")


def run_name(file: Path) -> str:
    """A recipe's name, however it was reached, or else the file's stem."""
    return next((name for name, recipe in recipes().items() if recipe.resolve() == file.resolve()), file.stem)
