"""`checkpoint.safetensors`: named arrays, and plain data about them.

The weights go by their paths, so that `load` can read a checkpoint. All other names hold a slash.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nncli import __version__
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.runs.model_file import digest
from nncli.runs.tensor_files import read_tensors, write_tensors

FORMAT = 1
CHECKPOINT_FILE = "checkpoint.safetensors"
_KEY = "nncli.checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    arrays: Mapping[str, Array]
    about: Mapping[str, Any]

    def write(self, path: Path) -> None:
        about = {"format": FORMAT, "nncli": __version__, **self.about}
        about["sha256"] = digest(self.arrays, about)
        write_tensors(path, self.arrays, {_KEY: json.dumps(about)})

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        arrays, metadata = read_tensors(path)
        try:
            about = json.loads(metadata[_KEY])
            if about["format"] > FORMAT:
                message = f"{path} has format {about['format']}; this nncli reads up to {FORMAT}"
                raise NncliError(message, help="upgrade nncli")
            is_whole = about.pop("sha256") == digest(arrays, about)
        except (ValueError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            advice = "copy it again, or train into a new folder"
            raise NncliError(f"{path} is damaged: its hash does not match", help=advice)
        return cls(arrays, about)


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """What `prefixed` was given."""
    start = f"{prefix}/"
    return {name[len(start) :]: x for name, x in arrays.items() if name.startswith(start)}
