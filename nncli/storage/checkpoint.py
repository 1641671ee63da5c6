"""This module defines `checkpoint.safetensors`, from which `train --resume` continues a run.

Every stored key is spelled out here, so that renaming code cannot change the format. A weight is
stored under its path, which lets `load` read a checkpoint. The names of other arrays hold a slash.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.sources.mapped_tensors import Tensor, only_arrays
from nncli.storage.base_record import StoredBase
from nncli.storage.file_format import read_versioned, write_versioned

CHECKPOINT_FILE = "checkpoint.safetensors"

BEST_WEIGHTS = "best/weights"
"""The name of the best weights so far: those that the stage changes, or before format 3 all."""
AVERAGE_WEIGHTS = "average/weights"
"""The name of the moving average of the weights that the stage changes, with `ema`."""
UPDATES_PREFIX = "updates"
"""With `updates` or `ema`, what precedes the two prefixes below: `updates/0/optimizer/exp_avg`."""
OPTIMIZER_PREFIX = "optimizer"
"""The prefix of the optimizer's state, as in `optimizer/exp_avg`."""
METRICS_PREFIX = "scores"
"""The prefix of each shard's running training metrics, as in `scores/0/totals`."""


class StoredExecution(TypedDict):
    """These keys say how a run executes. `summary.json` has them too."""

    engine: Literal["reference", "numpy", "fused", "xla"]
    device: NotRequired[Literal["cpu", "gpu"]]
    """Only `xla` has this key and the next."""
    precision: NotRequired[Literal["float32", "bfloat16"]]
    threads: int
    shards: int
    backend: str
    workers: int


class StoredIdentity(TypedDict):
    """These keys hold what must stay the same when a run is resumed."""

    settings: dict[str, Any]
    """The resolved recipe, without its lengths, its files' paths and what changes only speed."""
    lengths: dict[str, int]
    """The number of steps in each stage."""
    data: dict[str, str]
    """Hashes of the data, under keys from `data_hash_key`."""


class StoredTrainerState(TypedDict):
    """These keys hold the progress of the whole run."""

    seconds: float
    steps: int
    train_scores: dict[str, float]
    kept_step: int
    step: float
    """The median time of a step, in seconds."""
    precomputes: NotRequired[bool]


class StoredStageState(TypedDict):
    """These keys hold the progress of the current stage."""

    peak: tuple[float, float, int]
    """The schedule's peak rate, its best score, and the evaluations since that score."""
    done: int
    evaluated: int
    lr: float
    best_score: float
    since_best: int
    has_best: bool
    first_loss: NotRequired[float | None]


class CheckpointMetadata(TypedDict):
    """These are the keys of a checkpoint's JSON entry."""

    format: NotRequired[int]
    nncli: NotRequired[str]
    """The version that wrote the file. Writing adds this key and `format`."""
    base: NotRequired[StoredBase]
    """The tensors that stay in a base. Writing adds this key if there are any."""
    trained_on: list[Any] | None
    data_rules: int
    identity: StoredIdentity
    computing: StoredExecution
    preprocessing: dict[str, Any]
    load: list[Any]
    """The recipe's `load` section when the run began."""
    loaded: dict[str, Any] | None
    """The names of the tensors that were loaded, left over and initialised."""
    sizes: dict[str, int]
    """The sizes that fitted layers took from the data."""
    stage: int
    position: StoredStageState | None
    """The progress of that stage, or None if it takes no steps."""
    history: StoredTrainerState
    records: NotRequired[int]
    """The number of lines in `metrics.jsonl`, which the run folder adds."""


def data_hash_key(field: str | None, split: str, stage: str | None) -> str:
    """Return the key for the hash of one field of a split, or of all its cells if None.

    Errors quote these keys, but their wording is part of the file format and cannot change.
    """
    rows = f"the {split} rows" if stage is None else f"the {split} rows of the stage `{stage}`"
    return f"the cells of {rows}" if field is None else f"`{field}` in {rows}"


@dataclass(frozen=True)
class Checkpoint:
    """A `Checkpoint` holds the weights and all other state of a run between two steps."""

    tensors: dict[str, Tensor]
    metadata: CheckpointMetadata

    @property
    def arrays(self) -> dict[str, Array]:
        """All that the file itself holds."""
        return only_arrays(self.tensors)

    def write(self, path: Path) -> None:
        write_versioned(path, "nncli.checkpoint", self.tensors, self.metadata)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        arrays, entries = read_versioned(path)
        if (metadata := entries.get("nncli.checkpoint")) is None:
            advice = "train into a new folder that starts from this file with `load`"
            raise NncliError(f"{path} is not a checkpoint", help=advice)
        return cls(arrays, cast("CheckpointMetadata", metadata))

    def without_weights(self) -> Checkpoint:
        """Return the part that ranks other than 0 need."""
        weights = (BEST_WEIGHTS, AVERAGE_WEIGHTS)
        names = (name for name in self.tensors if "/" in name and name not in weights)
        return Checkpoint({name: self.tensors[name] for name in names}, self.metadata)


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays with `prefix/` before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names start with `prefix/`, with that start removed."""
    start = f"{prefix}/"
    return {name[len(start) :]: x for name, x in arrays.items() if name.startswith(start)}


def under_shard(
    prefix: str, arrays: Mapping[str, Array], shard: int, shards: int
) -> Iterator[dict[str, Array]]:
    """Yield the saved states that one of `shards` takes over, however many were saved."""
    return takewhile(bool, (under(f"{prefix}/{x}", arrays) for x in count(shard, shards)))
