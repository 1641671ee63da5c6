"""This module implements a recipe's `load` section.

It takes tensors from runs, safetensors files and the Hugging Face hub, and checks that they fit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nncli.diagnostics import NncliError, Report, suggest
from nncli.ir.types import show
from nncli.model.lora import ALL_ADAPTERS, LORA_A, LoraOptions
from nncli.model.model import Model
from nncli.model.modules import TensorSpec
from nncli.model.selectors import select_tensors
from nncli.recipe.options import Bool, ModelSource, OneOrMany, Options, Text, check
from nncli.recipe.recipe import recipe_from_text
from nncli.recipe.substitution import Names
from nncli.recipe.yaml_io.writing import flow_yaml
from nncli.sources.hub import Repository
from nncli.sources.mapped_tensors import MappedTensor, Tensor, only_arrays
from nncli.storage.model_file import MODEL_FILE, ModelFile
from nncli.storage.run_folder import read_divergence
from nncli.training.options import selected
from nncli.wording import some


class Load(Options):
    """Tensors to start from. They match by path."""

    shorthand = "source"

    source: ModelSource
    """A run folder, a `.safetensors` file, or `hf://owner/name[@revision]`."""
    only: OneOrMany[Text] = ()
    """Selectors on this model: load these alone."""
    skip: OneOrMany[Text] = ()
    """Selectors on this model: do not load these."""
    rename: dict[Text, Text] = {}  # noqa: RUF012 (pydantic copies it)
    """Old prefix to new prefix. Whole names match, the longest first."""
    preprocessing: Bool = False
    """From a run, also take the scaling and classes of the fields with the same names."""

    def open(self) -> ModelFile:
        """Read the source, downloading it if need be."""
        source = self.source
        path = source if isinstance(source, Path) else Repository(source).file(MODEL_FILE)
        file = ModelFile.read(path)
        if diverged := read_divergence(path, file):
            raise NncliError(
                f"{self.source} diverged, so its weights cannot be loaded: {diverged}",
                self.span("source"),
                help="load its best.safetensors if it has one, or train it again",
            )
        if self.preprocessing and not file.encoders:
            raise NncliError(
                f"{self.source} holds no preprocessing",
                self.span("preprocessing"),
                help="remove `preprocessing`, or load a run",
            )
        return file

    def renamed(self, name: str) -> str:
        """Return the path in this model of the source's tensor `name`."""
        for old in sorted(self.rename, key=len, reverse=True):
            if not old or f"{name}.".startswith(f"{old}."):
                return ".".join(filter(None, [self.rename[old], name[len(old) :].lstrip(".")]))
        return name

    def wanted(self, model: Model, report: Report) -> set[str]:
        """Return the paths of the model's tensors that `only` and `skip` select."""

        def tensors(selector: str) -> list[str]:
            is_moot = selector == ALL_ADAPTERS and not model.lora  # it may mean the source's
            return [] if is_moot else select_tensors(model.root, selector)

        only = selected(self, "only", tensors, report) if self.only else model.tensors
        return set(only).difference(selected(self, "skip", tensors, report))


@dataclass
class LoadedTensors:
    """`LoadedTensors` collects what all sources give a model. Later sources win."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    sources: list[dict[str, Any]] = field(default_factory=list)
    """For each source: its name, and the tensors that it `loaded` and that were `left_over`."""

    def take(self, load: Load, file: ModelFile, model: Model, report: Report) -> None:
        """Add the tensors of one source, and report those that do not fit the model."""
        found = Report()
        wanted = load.wanted(model, found)
        offered = {load.renamed(name): array for name, array in file.tensors.items()}
        _check_renames(load, file, offered, found)
        taken = {
            path: offered[path] for path in model.tensors if path in wanted and path in offered
        }
        _check_adapters(load, file, model, taken, found)
        for path, array in taken.items():
            if array.shape != (shape := model.tensors[path].value.shape):
                node = path.rpartition(".")[0] or path
                found.error(
                    f"`{path}` is {show(shape)} in the model, "
                    f"but {show(array.shape)} in {load.source}",
                    load.span("source"),
                    help=f"make the sizes equal, or leave it out with `skip: [{node}]`",
                )
        with found.catching(load.span("source")):
            taken = {path: _taken(tensor, model.tensors[path]) for path, tensor in taken.items()}
        largest, arrays = np.finfo(model.dtype).max, only_arrays(taken)
        if bad := [path for path, array in arrays.items() if not (abs(array) <= largest).all()]:
            found.error(
                f"{load.source} has numbers that are not finite in {model.dtype}, in {some(bad)}",
                load.span("source"),
                help="load weights from before they diverged, or `skip` these",
            )
        if not taken and not found.errors:
            found.error(
                f"{load.source} loads nothing: no tensor of it has a path that the model wants",
                load.span("source"),
                help=f"it has {some(list(offered))}; the model wants {some(sorted(wanted))}; "
                "`rename` maps one to the other",
            )
        for diagnostic in found.diagnostics:
            report.add(diagnostic)
        self.tensors |= taken
        left_over = [name for name in file.tensors if load.renamed(name) not in taken]
        self.sources.append(
            {"source": str(load.source), "loaded": list(taken), "left_over": left_over}
        )

    def complete(self, model: Model, report: Report) -> None:
        """Derive the optional tensors of loaded fitted layers, and warn of partly loaded ones."""
        names, arrays = model.fitted_tensors(), only_arrays(self.tensors)
        for task in model.fit_tasks:
            for owner in task.owners:
                own = {name: arrays.get(f"{owner}.{name}") for name in names.get(owner, ())}
                given = {name: array for name, array in own.items() if array is not None}
                missing = [name for name in own if name not in (*given, *task.layer.optional)]
                if given and missing:
                    message = f"`{owner}` is solved afresh, as `load` has no {some(missing)} for it"
                    report.warn(message, task.span, help="`skip` it, or load all its tensors")
                elif given and len(given) < len(own):
                    found = task.layer.completed(given) | given
                    self.tensors |= {f"{owner}.{name}": array for name, array in found.items()}


def _taken(tensor: Tensor, wanted: TensorSpec) -> Tensor:
    """Read a tensor that its run left in a base, unless the model starts from that very one."""
    if isinstance(tensor, MappedTensor) and wanted.pretrained:
        with suppress(NncliError):
            if (own := wanted.pretrained.in_place()) == tensor:
                return own
    return np.asarray(tensor)


def _check_adapters(
    load: Load, file: ModelFile, model: Model, taken: Collection[str], report: Report
) -> None:
    """Report adapters that would be lost or rescaled, which changes what their nodes compute."""
    paths = [load.renamed(name) for name in file.tensors if name.endswith(f".{LORA_A}")]
    if not paths or ALL_ADAPTERS in load.skip:
        return
    section = file.recipe and recipe_from_text(file.recipe, "", Path(), Report()).section("lora")
    theirs = check(LoraOptions, section, Names(), Report()) if section else None
    written = f"`lora: {flow_yaml(theirs.dump())}`" if theirs else "the same `lora`"
    advice = f'give this recipe {written}, or leave them out with `skip: ["{ALL_ADAPTERS}"]`'
    loaded = {path.rpartition(".")[0] for path in taken}
    nodes = [path.removesuffix(f".{LORA_A}") for path in paths if path not in model.tensors]
    # A node that borrows its `weight` has no tensor to show that it is loaded.
    bare = {x.path for x in model.root.walk() if x.type == "dense" and not any(x.tensors())}
    if lost := [node for node in nodes if node in loaded or node in bare]:
        message = f"{load.source} has adapters that this model lacks, on {some(lost)}"
        report.error(message, load.span("source"), help=advice)
    elif theirs and model.lora and theirs.scale != model.lora.scale and set(paths) & set(taken):
        message = (
            f"the adapters of {load.source} were trained with `alpha / rank` = {theirs.scale:g}, "
            f"and here it is {model.lora.scale:g}"
        )
        report.error(message, load.span("source"), help=advice)


def _check_renames(
    load: Load, file: ModelFile, offered: Mapping[str, Tensor], report: Report
) -> None:
    """Report a `rename` that matches no tensor, or that gives two tensors one path."""
    prefixes = {
        ".".join(parts[:end])
        for parts in (name.split(".") for name in file.tensors)
        for end in range(len(parts) + 1)
    }
    for old in load.rename.keys() - prefixes:
        message = f"no tensor of {load.source} starts with `{old}`"
        advice = suggest(old, sorted(prefixes - {""}))
        report.error(message, load.key_span("rename", old), help=advice)
    if len(offered) < len(file.tensors):
        advice = "rename or move away the one that is not wanted"
        report.error("`rename` gives two tensors one path", load.key_span("rename"), help=advice)
