"""`model.safetensors`: the tensors, and all else that predicting needs. It never holds the IR."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nncli import __version__
from nncli.data.encoders import Encoder, encoder_from_state
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.runs.tensor_files import read_tensors, write_tensors

FORMAT = 1
MODEL_FILE = "model.safetensors"
_KEY = "nncli"  # the only one, as several come in an order that varies from save to save


@dataclass(frozen=True)
class ModelFile:
    tensors: Mapping[str, Array]
    recipe: str | None
    """The resolved recipe. None for a safetensors file that is not nncli's."""
    encoders: Mapping[str, Encoder]

    def write(self, path: Path) -> None:
        about = {
            "format": FORMAT,
            "nncli": __version__,
            "recipe": self.recipe,
            "preprocessing": {name: encoder.state() for name, encoder in self.encoders.items()},
        }
        about["sha256"] = digest(self.tensors, about)
        write_tensors(path, self.tensors, {_KEY: json.dumps(about)})

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """`path` is a run folder or a safetensors file."""
        path = path / MODEL_FILE if path.is_dir() else path
        tensors, metadata = read_tensors(path)
        if _KEY not in metadata:
            return cls(tensors, None, {})
        try:
            about = json.loads(metadata[_KEY])
            if about["format"] > FORMAT:
                message = f"{path} has format {about['format']}; this nncli reads up to {FORMAT}"
                raise NncliError(message, help="upgrade nncli")
            is_whole = about.pop("sha256") == digest(tensors, about)
        except (ValueError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise NncliError(f"{path} is damaged: its hash does not match", help="copy it again")
        encoders = {name: encoder_from_state(each) for name, each in about["preprocessing"].items()}
        return cls(tensors, about["recipe"], encoders)


def digest(tensors: Mapping[str, Array], about: Any) -> str:
    found = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        found.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        found.update(array.tobytes())
    return found.hexdigest()
