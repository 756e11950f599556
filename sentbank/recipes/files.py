"""Recipes as YAML files."""

import os
import posixpath
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store, filesystem
from sentbank.bank.urls import Location, public_name
from sentbank.recipes.schema import Recipe

_MAX_BYTES = 1 << 20
_MAX_DEPTH = 20


def read_recipe(url: Location) -> Recipe:
    """With its paths as they are written."""
    name, (fs, path) = public_name(url), filesystem(url)
    with Store(url).reaching():
        if not fs.isfile(path):
            raise SentbankError(f"There is no recipe at {name}. Give a YAML file.")
        content = fs.cat_file(path, 0, _MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise SentbankError(f"{name} is larger than the {_MAX_BYTES:,} bytes that a recipe may have.")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _MAX_DEPTH
    try:
        return Recipe.parse(yaml.load(content) or {}, name)
    except (YAMLError, ValueError) as error:
        # The parser's own message quotes values, which may hold credentials.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it is not text"
        where = f" at line {mark.line + 1}" if mark else ""
        raise SentbankError(f"Cannot read {name} as YAML{where}: {problem.partition(' with value')[0]}.") from None


def is_relative(path: str) -> bool:
    return "://" not in path and not Path(path).expanduser().is_absolute()


def beside(recipe: Location, path: str) -> str:
    """A relative path starts from the recipe's folder."""
    if not is_relative(path):
        return path
    if "://" in (url := os.fspath(recipe)):
        scheme, _, rest = url.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(rest), path))}"
    return os.path.normpath(Path(url).expanduser().absolute().parent / path)


def write_recipe(recipe: Recipe, file: Path) -> None:
    YAML(typ="safe", pure=True).dump(recipe.options, file)
