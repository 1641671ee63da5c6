"""This module defines the run folder of folds or of a search, which also holds their members.

Rank 0 writes a trial's files first and its line of `trials.jsonl` last, so a kill at any moment
leaves only finished trials in the list.
"""

import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.sources.mapped_tensors import only_arrays
from nncli.storage.atomic_files import write_atomically
from nncli.storage.checkpoint import CHECKPOINT_FILE, Checkpoint, CheckpointMetadata
from nncli.storage.file_format import read_versioned, write_versioned
from nncli.storage.model_file import MODEL_FILE, ModelFile
from nncli.storage.run_folder import (
    METRICS_FILE,
    TRIALS_FILE,
    RunFolder,
    read_trials,
    to_json,
    writing,
)

FOLDS, TRIALS = "folds", "trials"
"""The names of the folders that hold the members of folds, and the best trials of a search."""
_SEARCH_FILE = f"{TRIALS}/search.safetensors"


class ExperimentFolder(RunFolder):
    """An `ExperimentFolder` is a run folder with the folder `inner`, and without a checkpoint."""

    def __init__(self, path: Path | None, name: str, inner: str) -> None:
        super().__init__(path, name)
        self._inner = inner

    def reopen(self) -> None:
        """Lock the folder for `--resume`, if an experiment of this kind has begun in it."""
        for path in itertools.takewhile(Path.exists, self._candidates()):
            self.path = path
        has_begun = self._holds(_SEARCH_FILE if self._inner == TRIALS else FOLDS)
        if self._holds(CHECKPOINT_FILE) or (self._holds(MODEL_FILE) and not has_begun):
            advice = "resume it with the command and recipe that began it, or use a new folder"
            raise NncliError(f"{self.path} holds a run without {self._inner}", help=advice)
        if has_begun or self._holds(METRICS_FILE):
            self._check_own_files()
            self._lock()

    def fold_path(self, fold: int) -> Path:
        return self.path.absolute() / FOLDS / str(fold)

    def begun_member(self, folds: Iterable[int]) -> tuple[int, CheckpointMetadata] | None:
        """Return the first of `folds` that has a checkpoint, and what that says of its run."""
        for fold in folds:
            if (path := self.fold_path(fold) / CHECKPOINT_FILE).is_file():
                return fold, Checkpoint.read(path).metadata
        return None

    def save_model(self, file: ModelFile, log: Sequence[Mapping[str, Any]]) -> None:
        """Write the experiment's model, with its recipe and the log of its training."""
        self._write_recipe(file.recipe or "")
        for record in log:
            self.log(record)
        with writing(self.path / MODEL_FILE):
            file.write(self.path / MODEL_FILE)

    def stored_search(self, resume: bool) -> dict[str, Any] | None:
        """Return what `begin_search` stored here, or None if the search is new."""
        if not (self._is_named or resume):  # `begin` will make a new folder
            return None
        inner = self.path / TRIALS
        if self._holds(_SEARCH_FILE):
            if resume:
                return read_versioned(self.path / _SEARCH_FILE)[1]["nncli.search"]
            if read_trials(self.path):  # otherwise it failed at once
                advice = "give `--out` a new folder; to go on with it, add `--resume`"
                raise NncliError(f"{self.path} holds a search already", help=advice)
        elif self._holds(TRIALS_FILE) or inner.is_file() or any(inner.glob("[!.]*")):
            message = f"searching would overwrite {TRIALS_FILE} or {TRIALS} in {self.path}"
            raise NncliError(message, help="give `--out` another folder")
        return None

    def begin_search(self, identity: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Store what must stay the same on resuming, and return the finished trials."""
        with writing(self.path / _SEARCH_FILE):
            (self.path / TRIALS).mkdir(exist_ok=True)
            write_versioned(self.path / _SEARCH_FILE, "nncli.search", {}, identity)
        self.save_trials(trials := read_trials(self.path))  # without a line that a kill cut short
        return trials

    def save_trials(self, records: Sequence[Mapping[str, Any]]) -> None:
        with writing(self.path / TRIALS_FILE):
            lines = "".join(f"{to_json(record)}\n" for record in records)
            write_atomically(self.path / TRIALS_FILE, lines.encode())

    def log_trial(self, record: Mapping[str, Any]) -> None:
        with writing(self.path / TRIALS_FILE), (self.path / TRIALS_FILE).open("ab") as file:
            file.write(f"{to_json(record)}\n".encode())
            file.flush()
            os.fsync(file.fileno())

    def save_candidate(
        self, number: int, file: ModelFile, errors: Mapping[str, Array], facts: Mapping[str, Any]
    ) -> None:
        """Keep a trial's model for the ensemble, with its errors on the validation rows."""
        model, validation = self._candidate_paths(number)
        with writing(model):
            file.write(model, self.path)
            write_versioned(validation, "nncli.search", errors, json.loads(to_json(facts)))

    def candidate_model(self, number: int) -> ModelFile:
        return ModelFile.read(self._candidate_paths(number)[0])

    def candidate_errors(self, number: int) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return the `errors` and `facts` that `save_candidate` got."""
        errors, entries = read_versioned(self._candidate_paths(number)[1])
        return only_arrays(errors), entries["nncli.search"]

    def remove_candidate(self, number: int) -> None:
        for path in self._candidate_paths(number):
            path.unlink(missing_ok=True)

    def _candidate_paths(self, number: int) -> tuple[Path, Path]:
        inner = self.path / TRIALS
        return inner / f"{number}.safetensors", inner / f"{number}-valid.safetensors"
