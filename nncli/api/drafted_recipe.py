"""This module defines the recipe that `nncli.init` returns."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path
from typing import Any

from nncli.api.arguments import FileName, Splits
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS
from nncli.recipe.overrides import Overrides
from nncli.recipe.python_values import tree_of
from nncli.recipe.yaml_io.editing import edited_yaml
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.storage.atomic_files import open_output

_FROM_PYTHON = "data:    # the rows come from Python, unless `train` names a file here\n"


class DraftedRecipe(dict[str, Any]):
    """A `DraftedRecipe` is a recipe as a dict. It prints as YAML, with the draft's comments."""

    def __init__(self, text: str, name: str, splits: Splits) -> None:
        """`splits` has the data in memory that it was drafted for. Its files are not kept."""
        tree = parse_yaml(text, name, Path(), Report())
        assert tree
        super().__init__(tree.plain())
        for split in splits:
            self["data"].pop(split, None)
        text = text.replace("\ndata:\n", f"\n{_FROM_PYTHON}", "train" in splits)
        self._text, self.name, self._splits = edited_yaml(text, self), name, splits

    def __repr__(self) -> str:
        return edited_yaml(self._text, tree_of(self).plain())

    def rows(self, overrides: Overrides) -> Splits:
        """Return the data that it was drafted for, except splits that have been set since."""
        own, keys = self.get("data") or {}, [x.partition("=")[0] for x in overrides.sets]
        return {k: x for k, x in self._splits.items() if k not in own and f"data.{k}" not in keys}

    def copy(self) -> DraftedRecipe:
        """Return a recipe that can be edited at any depth without changing this one."""
        other = DraftedRecipe.__new__(DraftedRecipe)
        other.update(deepcopy({**self}))
        vars(other).update(vars(self))
        return other

    __copy__ = copy

    def __deepcopy__(self, _: object) -> DraftedRecipe:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_splits": {}}  # a pickled estimator must not hold the rows

    def save(self, path: FileName, *, overwrite: bool = False) -> None:
        """Write the YAML, without the rows. A file with other content needs `overwrite`."""
        from nncli.drafting.draft import path_from  # loading a run needs no drafting

        path, values = Path(path), tree_of(self).plain()
        data = values.get("data") or {}
        for split in SPLITS:  # in a file, they start from its folder
            if isinstance(source := data.get(split), str) and "$" not in source.replace("$$", ""):
                file = Path(source.replace("$$", "$")).expanduser()
                data[split] = path_from(path.parent, file).replace("$", "$$")
        content = edited_yaml(self._text, values).encode()
        if path.is_file() and path.read_bytes() != content and not overwrite:
            raise NncliError(f"{path} exists already", help="add `overwrite=True`, or rename it")
        with open_output(path) as stream:
            stream.write(content)
