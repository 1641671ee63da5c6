"""`checkpoint.safetensors`: named arrays, and plain data about them.

The weights go by their paths, so that `load` can read a checkpoint. All other names hold a slash.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.storage.file_format import read_versioned, write_versioned

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    arrays: Mapping[str, Array]
    about: Mapping[str, Any]

    def write(self, path: Path) -> None:
        write_versioned(path, "nncli.checkpoint", self.arrays, self.about)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        arrays, entries = read_versioned(path)
        if (about := entries.get("nncli.checkpoint")) is None:
            advice = "train into a new folder that starts from this file with `load`"
            raise NncliError(f"{path} is no checkpoint", help=advice)
        return cls(arrays, about)


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """What `prefixed` was given."""
    start = f"{prefix}/"
    return {name[len(start) :]: x for name, x in arrays.items() if name.startswith(start)}
