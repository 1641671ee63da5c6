"""This module reads and writes `model.safetensors`: the tensors, and all that predicting needs.

The file holds the recipe and never the graph, which is built again whenever the model is opened.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nncli.data.encoders import Encoder, encoder_from_state
from nncli.data.splits.leaks import RowSketch
from nncli.ir.types import Array
from nncli.recipe.data_options import RULES
from nncli.storage.file_format import read_versioned, write_versioned

MODEL_FILE = "model.safetensors"


class ModelMetadata(BaseModel, defer_build=True):
    """This is the JSON of a model file. The field names are stored, so they must never change."""

    recipe: str | None = None
    preprocessing: dict[str, Any]
    """The state of each field's encoder."""
    trained_on: list[Any] | None
    """The state of each `RowSketch`."""
    data_rules: int
    diverged: str | None = None


@dataclass(frozen=True)
class ModelFile:
    """A `ModelFile` is the content of a model file, a checkpoint or any other safetensors file."""

    tensors: Mapping[str, Array]
    recipe: str | None
    """The resolved recipe. None for a checkpoint, or a safetensors file that is not nncli's."""
    encoders: Mapping[str, Encoder]
    trained_on: Sequence[RowSketch] | None = ()
    """The rows that these weights have seen, in any stage or earlier run. None in format 1."""
    data_rules: int = RULES
    """The version of the rules for splits and losses that the run began with."""
    diverged: str | None = None
    """The error that ended the run, if these are its last weights."""

    def write(self, path: Path) -> None:
        metadata = ModelMetadata(
            recipe=self.recipe,
            preprocessing={name: encoder.state() for name, encoder in self.encoders.items()},
            trained_on=[sketch.state() for sketch in self.trained_on or ()],
            data_rules=self.data_rules,
            diverged=self.diverged,
        )
        write_versioned(path, "nncli", self.tensors, dict(metadata))

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """Read a safetensors file, or the model of a run folder."""
        tensors, entries = read_versioned(path / MODEL_FILE if path.is_dir() else path)
        if not entries:
            return cls(tensors, None, {})
        (stored,) = map(ModelMetadata.model_validate, entries.values())
        encoders = {name: encoder_from_state(state) for name, state in stored.preprocessing.items()}
        trained_on = stored.trained_on and list(map(RowSketch.from_state, stored.trained_on))
        return cls(tensors, stored.recipe, encoders, trained_on, stored.data_rules, stored.diverged)
