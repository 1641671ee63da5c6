"""This module reads and writes `model.safetensors`: the tensors, and all that predicting needs.

The file holds the recipe and never the graph, which is built again whenever the model is opened.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from nncli.data.encoders import Encoder, encoder_from_state
from nncli.data.splits.leaks import RowSketch
from nncli.recipe.data_options import RULES
from nncli.sources.mapped_tensors import Tensor
from nncli.storage.file_format import read_versioned, write_versioned
from nncli.storage.kept_rows import with_absolute_rows, with_relative_rows
from nncli.storage.model_statistics import Calibration, ColumnSummary

MODEL_FILE = "model.safetensors"


class MemberMetadata(BaseModel, defer_build=True):
    """This describes one member of an ensemble, by indices into the lists of `ModelMetadata`."""

    recipe: int
    preprocessing: dict[str, int]
    trained_on: list[int]
    weight: float
    fold: int | None


class ModelMetadata(BaseModel, defer_build=True):
    """This is the JSON of a model file. The field names are stored, so they must never change."""

    recipe: str | None = None
    preprocessing: dict[str, Any]
    """The state of each field's encoder."""
    trained_on: list[Any] | None
    """The state of each `RowSketch`."""
    data_rules: int
    diverged: str | None = None
    members: list[MemberMetadata] = []
    recipes: list[str] = []
    """The members' distinct recipes."""
    encoders: list[Any] = []
    """The states of the members' distinct encoders."""
    calibrations: dict[str, Calibration] = {}
    column_summaries: dict[str, ColumnSummary] | None = None


class Member(NamedTuple):
    """A `Member` is one model of an ensemble."""

    file: ModelFile
    """Its tensors and encoders, with the recipe that trains all folds."""
    weight: float
    fold: int | None


def member_path(number: int, path: str) -> str:
    """Return the name under which an ensemble holds a member's tensor."""
    return f"members.{number}.{path}"


@dataclass(frozen=True)
class ModelFile:
    """A `ModelFile` is the content of a model file, a checkpoint or any other safetensors file."""

    tensors: Mapping[str, Tensor]
    recipe: str | None
    """The resolved recipe. None for a checkpoint, or a safetensors file that is not nncli's."""
    encoders: Mapping[str, Encoder]
    trained_on: Sequence[RowSketch] | None = ()
    """The rows that these weights have seen, in any stage or earlier run. None in format 1."""
    data_rules: int = RULES
    """The version of the rules for splits and losses that the run began with."""
    diverged: str | None = None
    """The error that ended the run, if these are its last weights."""
    members: Sequence[Member] = ()
    """The models that an ensemble averages. Its own recipe and encoders are the first one's."""
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    """The errors of each number target on the validation rows, for intervals."""
    column_summaries: dict[str, ColumnSummary] | None = None
    """Typical values of each input column, for explanations. None in an older file."""

    @classmethod
    def of_members(cls, members: Sequence[Member]) -> ModelFile:
        """Return the file of an ensemble, or a single member's own if it has no folds."""
        files = [member.file for member in members]
        if len(members) == 1 and members[0].fold is None:
            return files[0]
        tensors = {
            member_path(number, path): tensor
            for number, file in enumerate(files)
            for path, tensor in file.tensors.items()
        }
        sketches = dict.fromkeys(sketch for file in files for sketch in file.trained_on or ())
        return replace(files[0], tensors=tensors, trained_on=[*sketches], members=members)

    def write(self, path: Path, run: Path | None = None) -> None:
        """`run` is the folder that keeps any rows files, if that is not the file's own."""
        stored = cache(partial(with_relative_rows, folder=path.parent, run=run or path.parent))
        sketches = list(self.trained_on or ())
        recipes: dict[str, int] = {}
        encoders: dict[str, int] = {}
        members = [
            MemberMetadata(
                recipe=recipes.setdefault(stored(file.recipe or ""), len(recipes)),
                preprocessing={
                    name: encoders.setdefault(json.dumps(encoder.state()), len(encoders))
                    for name, encoder in file.encoders.items()
                },
                trained_on=list(map(sketches.index, file.trained_on or ())),
                weight=weight,
                fold=fold,
            )
            for file, weight, fold in self.members
        ]
        metadata = ModelMetadata(
            recipe=self.recipe and stored(self.recipe),
            preprocessing={name: encoder.state() for name, encoder in self.encoders.items()},
            trained_on=[sketch.state() for sketch in sketches],
            data_rules=self.data_rules,
            diverged=self.diverged,
            members=members,
            recipes=[*recipes],
            encoders=list(map(json.loads, encoders)),
            calibrations=dict(self.calibrations),
            column_summaries=self.column_summaries,
        )
        unused = set() if members else {"members", "recipes", "encoders"}
        write_versioned(path, "nncli", self.tensors, metadata.model_dump(exclude=unused))

    @classmethod
    def read(cls, path: Path) -> ModelFile:
        """Read a safetensors file, or the model of a run folder."""
        tensors, entries = read_versioned(path := path / MODEL_FILE if path.is_dir() else path)
        if not entries or "nncli.search" in entries:
            return cls(tensors, None, {})
        (stored,) = map(ModelMetadata.model_validate, entries.values())
        encoders = {name: encoder_from_state(state) for name, state in stored.preprocessing.items()}
        trained_on = stored.trained_on and list(map(RowSketch.from_state, stored.trained_on))
        located = cache(partial(with_absolute_rows, folder=path.parent))
        recipe = stored.recipe and located(stored.recipe)
        file = cls(tensors, recipe, encoders, trained_on, stored.data_rules, stored.diverged)
        shared = list(map(encoder_from_state, stored.encoders))

        def member(number: int, own: MemberMetadata) -> Member:
            start = member_path(number, "")
            paths = {name.removeprefix(start): name for name in tensors if name.startswith(start)}
            found = replace(
                file,
                tensors={path: tensors[name] for path, name in paths.items()},
                recipe=located(stored.recipes[own.recipe]),
                encoders={name: shared[index] for name, index in own.preprocessing.items()},
                trained_on=[(trained_on or [])[index] for index in own.trained_on],
            )
            return Member(found, own.weight, own.fold)

        return replace(
            file,
            members=list(starmap(member, enumerate(stored.members))),
            calibrations=stored.calibrations,
            column_summaries=stored.column_summaries,
        )
