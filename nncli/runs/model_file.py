"""`model.safetensors`: the tensors, and all else that predicting needs. It never holds the IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nncli.data.encoders import Encoder, encoder_from_state
from nncli.ir.types import Array
from nncli.runs.sealed_files import read_sealed, write_sealed

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class ModelFile:
    tensors: Mapping[str, Array]
    recipe: str | None
    """The resolved recipe. None for a safetensors file that is not nncli's."""
    encoders: Mapping[str, Encoder]

    def write(self, path: Path) -> None:
        states = {name: encoder.state() for name, encoder in self.encoders.items()}
        write_sealed(path, "nncli", self.tensors, {"recipe": self.recipe, "preprocessing": states})

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """`path` is a run folder or a safetensors file."""
        tensors, about = read_sealed(path / MODEL_FILE if path.is_dir() else path, "nncli")
        if about is None:
            return cls(tensors, None, {})
        encoders = {name: encoder_from_state(each) for name, each in about["preprocessing"].items()}
        return cls(tensors, about["recipe"], encoders)
