"""These helpers act as a user: they write data and a recipe, train, and read what was saved."""

import json
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import numpy as np
from safetensors.numpy import load_file, save_file

from nncli import api
from nncli.storage.model_file import ModelFile


@dataclass
class Trained:
    folder: Path
    summary: dict
    events: list

    @property
    def tensors(self):
        """The file's tensors as the library reads them, and those that it leaves in a base."""
        whole = {path: np.asarray(x) for path, x in ModelFile.read(self.folder).tensors.items()}
        return whole | load_file(self.folder / "model.safetensors")

    @property
    def log(self):
        return list(map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines()))


@dataclass
class Project:
    """A recipe is YAML text, a dict or a path; `sets` are the arguments of `--set`."""

    folder: Path

    def data(self, name="data.npz", /, **columns):
        np.savez(self.folder / name, **{key: np.asarray(x) for key, x in columns.items()})
        return self.folder / name

    def weights(self, tensors, name="start.safetensors"):
        save_file({key: np.asarray(x, order="C") for key, x in tensors.items()}, self.folder / name)
        return self.folder / name

    def recipe(self, recipe, name="net.yaml"):
        if isinstance(recipe, Path):
            return recipe
        text = dedent(recipe).lstrip("\n") if isinstance(recipe, str) else json.dumps(recipe)
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def train(self, recipe, *sets, out=None, html=False):
        events = []
        out = out and self.folder / out
        summary = api.train(
            self.recipe(recipe), api.Overrides(sets), out=out, html=html, callback=events.append
        )
        return Trained(Path(summary["run"]).resolve(), summary, events)

    def errors(self, recipe, *sets, data=True):
        return api.validate(self.recipe(recipe), api.Overrides(sets), data=data)

    def marked_error(self, recipe, data=True):
        """Return the recipe's only error, which must lie where its `^` stands."""
        before = recipe.partition("^")[0].split("\n")
        (error,) = self.errors(recipe.replace("^", ""), data=data)
        assert (error.span.line, error.span.column) == (len(before), len(before[-1]) + 1)
        return error


def shrink_blocks(patch, rows=20):
    """Make more than `rows` rows large data, which is read in blocks of a few rows."""
    for name, value in {
        "sources.large.array.MOST_IN_MEMORY": rows,
        "sources.large.array.BLOCK_ELEMENTS": rows,
        "sources.large.array.WINDOW_BYTES": 32 * rows,
        "sources.files.MOST_BYTES_IN_MEMORY": 8 * rows,
        "sources.files.PIECE_BYTES": 16 * rows,
        "sources.formats.tables._BLOCK_BYTES": 16 * rows,
        "sources.formats.tables._FIRST_ROWS": 2,
        "sources.large.cache.LEAST_FILE_BYTES": rows,
    }.items():
        patch.setattr(f"nncli.{name}", value)
