"""`model.safetensors`: the tensors, and all else that predicting needs. It never holds the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nncli.data.encoders import Encoder, encoder_from_state
from nncli.data.splits.leaks import RowSketch
from nncli.ir.types import Array
from nncli.recipe.data_options import RULES
from nncli.storage.file_format import read_versioned, write_versioned

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class ModelFile:
    tensors: Mapping[str, Array]
    recipe: str | None
    """The resolved recipe. None for a checkpoint, or a safetensors file that is not nncli's."""
    encoders: Mapping[str, Encoder]
    trained_on: Sequence[RowSketch] | None = ()
    """The rows that these weights have seen, in any stage or earlier run. None in format 1."""
    data_rules: int = RULES
    diverged: str | None = None
    """The error that ended the run, if these are its last weights."""

    def write(self, path: Path) -> None:
        states = {name: encoder.state() for name, encoder in self.encoders.items()}
        about = {
            "recipe": self.recipe,
            "preprocessing": states,
            "trained_on": [sketch.state() for sketch in self.trained_on or ()],
            "data_rules": self.data_rules,
            "diverged": self.diverged,
        }
        write_versioned(path, "nncli", self.tensors, about)

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """`path` is a run folder or a safetensors file. A checkpoint reads as a model too."""
        tensors, entries = read_versioned(path / MODEL_FILE if path.is_dir() else path)
        if not entries:
            return cls(tensors, None, {})
        (about,) = entries.values()
        encoders = {name: encoder_from_state(each) for name, each in about["preprocessing"].items()}
        return cls(
            tensors,
            about.get("recipe"),
            encoders,
            about["trained_on"] and list(map(RowSketch.from_state, about["trained_on"])),
            about["data_rules"],
            about.get("diverged"),
        )
