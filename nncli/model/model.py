"""This module is the package's entry point: a `ModelSpec` builds a recipe into a `Model`.

A `Model` is the recipe's graph for one row, with its table of tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from nncli.diagnostics import Diagnostic, NncliError, Report, Span
from nncli.ir.graph import Value, toposort
from nncli.ir.types import FLOAT, ORIGIN, Type, using
from nncli.model.augmented import check_changed_fields
from nncli.model.batch_rows import batch_size
from nncli.model.builder import NodeBuilder
from nncli.model.containers.block import Catalogue
from nncli.model.containers.state import updates_in_training
from nncli.model.core.reading import section_entries
from nncli.model.core.scope import Mode, Scope
from nncli.model.core.state import BuildState
from nncli.model.estimators import FitTask
from nncli.model.feeds import Feed, FeedKind
from nncli.model.layer_types.base import layer_types
from nncli.model.layer_types.fitted import FittedLayer
from nncli.model.lora import LoraOptions, LoraTargets
from nncli.model.modules import BufferUpdate, ModuleNode, TensorSpec
from nncli.model.objective.objective import Objective, build_objective
from nncli.model.objective.targets import Target, with_end
from nncli.model.samples import build_samples
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.options import check
from nncli.recipe.recipe import OBJECTIVE_SECTIONS, Recipe
from nncli.recipe.substitution import FAILED, Names
from nncli.recipe.tree import Item
from nncli.sources.mapped_tensors import Tensor
from nncli.unknown import UNKNOWN, Unknown

_LIKELY_RANKS: dict[str, Sequence[int]] = {"number": (1, 0, 2, 3, 4), "category": (0, 1, 2)}

Part = Literal["outputs", "targets", "samples", "scores"]
"""A `Part` of a model is what one kind of command needs.

With `targets`, the outputs also have the shapes of their fields. `scores` are the loss and metrics.
"""


@dataclass(frozen=True)
class Model:
    """A `Model` holds the results of building a recipe in one `Mode`. It holds no weights."""

    root: ModuleNode
    """The module of the `model` section, whose members are the top-level nodes."""
    fields: dict[str, ModuleNode]
    tensors: dict[str, TensorSpec]
    objective: Objective
    dtype: str
    mode: Mode
    fit_tasks: list[FitTask]
    """The fitted layers, each after those that feed it."""
    buffer_updates: list[BufferUpdate]
    clones: set[str]
    """The paths of the clones, without the numbers of any enclosing copies."""
    catalogue: Catalogue
    """The recipe's named blocks, with a record of the types that its nodes have asked for."""
    expression: Callable[[str, Item], Value]
    """The function that evaluates one more named expression on this model's nodes."""
    target: Callable[[FieldSpec, Value], Target]
    """The function that pairs a value with a field as it would be with another spec."""
    is_whole: bool
    """Whether everything in the recipe could be built."""
    lora: LoraOptions | None = None
    samples: dict[str, Value] = field(default_factory=dict)
    failed_at: Collection[Span | None] = ()
    """The spans of the errors that stopped only a node or an expression, and what reads it."""
    unusable: Mapping[Part, Sequence[Diagnostic]] = field(default_factory=dict)
    """The parts that a saved model has been opened without, each with its errors."""

    def require(self, part: Part) -> None:
        """Raise the errors for which `part` is unusable, if it is."""
        if part in self.unusable:
            raise NncliError.of(self.unusable[part])

    def without(self, unusable: Mapping[Part, Sequence[Diagnostic]]) -> Model:
        """Return the model without its scores, and without any other part in `unusable`."""
        own = Objective() if "outputs" in unusable else self.objective
        objective = Objective(own.outputs, own.targets)
        samples = {} if "samples" in unusable else self.samples
        return replace(self, objective=objective, samples=samples, unusable=unusable)

    @property
    def is_sized(self) -> bool:
        """Whether every fitted layer's size is known. One without `units` must be solved first."""
        return not any(isinstance(self.units(task.owners[0]), Unknown) for task in self.fit_tasks)

    def units(self, owner: str) -> int | None:
        """Return the number of rows in the `weight` of the fitted layer at `owner`."""
        weight = self.tensors.get(f"{owner}.weight")
        return weight.value.shape[0] if weight and weight.value.shape else None

    def sizes_in(self, arrays: Mapping[str, Tensor]) -> dict[str, int]:
        """Return the sizes that `arrays` give to unsized fitted layers, for `ModelSpec.sizes`."""
        return {
            task.family: weight.shape[0]
            for task in self.fit_tasks
            for owner in task.owners
            if isinstance(self.units(owner), Unknown)
            and (weight := arrays.get(f"{owner}.weight")) is not None
            and len(weight.shape) == 2
            and weight.shape[0]
        }

    def fitted_tensors(self) -> dict[str, list[str]]:
        """Return the names of each fitted layer's tensors, by the layer's path."""
        found: dict[str, list[str]] = {}
        for path in (path for path, tensor in self.tensors.items() if tensor.role == "fitted"):
            owner, _, name = path.rpartition(".")
            found.setdefault(owner, []).append(name)
        return found

    def updates(self, computed: list[Value]) -> dict[str, Value]:
        """Return the buffers' new values after a training step that computes these values."""
        running = set(toposort(computed))
        latest: dict[str, Value] = {}
        with using(FLOAT, self.dtype):
            for tensor, change, trigger, _ in self.buffer_updates:
                if trigger is None or trigger.node in running:
                    with using(ORIGIN, (trigger or tensor.value).node.origin):
                        latest[tensor.path] = change(latest.get(tensor.path, tensor.value))
        return latest


_Build = tuple[Model, BuildState]


@dataclass(frozen=True)
class ModelSpec:
    """A `ModelSpec` is a recipe with the shapes that its data gives. It builds each `Mode`."""

    recipe: Recipe
    specs: Mapping[str, FieldSpec]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The units that the data gave to fitted layers, by path without copy numbers."""

    @property
    def is_format_1(self) -> bool:
        """Whether the recipe is that of a run of format 1, which keeps its old objective."""
        return bool(self.recipe.data and self.recipe.data.rules == 1)

    @property
    def names(self) -> Names:
        """The recipe's vars, with `$FIELD.size` and `$FIELD.classes`."""
        facts: dict[str, Any] = {}
        for name in self.recipe.field_names:
            if (spec := self.specs.get(name)) is None:
                facts |= {f"{name}.size": FAILED, f"{name}.classes": FAILED}
                continue
            facts[f"{name}.size"] = UNKNOWN if spec.shape is None else math.prod(spec.shape)
            if spec.classes is not None:
                facts[f"{name}.classes"] = spec.classes
        return self.recipe.names.with_values(facts)

    def reads_time(self) -> bool:
        """Tell whether a layer, such as `sfa`, needs the rows in time order."""
        if not (kinds := _types_that_read_time(self.recipe.tree)):
            return False
        return any(module.type in kinds for module in self.build(Report()).root.walk())

    def build(self, report: Report, mode: Mode = Mode(), stage: Item | None = None) -> Model:  # noqa: B008
        """Build the model, and add its errors to `report`. A `stage` may replace the objective.

        Without data, a field's rank may be unknown. A greedy search then finds the ranks with the
        fewest failures, and only their errors are reported.
        """
        likely = {k: _LIKELY_RANKS[x.kind] for k, x in self.specs.items() if x.shape is None}
        ranks = {name: choices[0] for name, choices in likely.items()}
        model, state = self._build(ranks, mode, stage)
        guesses = _neighbours(ranks, likely)
        while state.failures and guesses:
            ranks = guesses.pop(0)
            other_model, other_state = self._build(ranks, mode, stage)
            if other_state.failures < state.failures:
                model, state, guesses = other_model, other_state, _neighbours(ranks, likely)
        for diagnostic in state.report.diagnostics:
            report.add(diagnostic)
        return model

    def _build(self, ranks: dict[str, int], mode: Mode, stage: Item | None) -> _Build:
        """Build the model once, with these ranks for the fields whose shapes are unknown."""
        recipe = self.recipe
        specs = {**self.specs, **{name: self.specs[name].of_rank(n) for name, n in ranks.items()}}
        state = BuildState(Report(), self.sizes, specs, is_format_1=self.is_format_1)
        state.families = recipe.section("families")
        state.guessed = set(ranks)
        state.batch = batch_size(stage or recipe.section("train"), self.names)
        with using(FLOAT, recipe.dtype), state.budget.enforced():
            catalogue = Catalogue(recipe.section("blocks"), self.names, state.report)
            root = NodeBuilder.root(state, mode, catalogue)
            fields = {name: _field(name, specs.get(name)) for name in recipe.field_names}
            state.fields = fields
            section = recipe.section("lora")
            lora = check(LoraOptions, section, self.names, state.report) if section else None
            state.lora = LoraTargets(lora, root.module) if lora else None
            if nodes := recipe.section("model"):
                root.seeing(fields).build_nodes(nodes, next(iter(fields.values()), None))
                if state.lora:
                    state.lora.check(state.report)
            scope = root.seeing(root.module.members | fields)
            sections = {key: recipe.staged(stage, key) for key in OBJECTIVE_SECTIONS}
            objective = build_objective(scope, sections, recipe.updates_of(stage))
            samples = build_samples(scope, sections["samples"])
            check_changed_fields(root, objective.scored)
        results = [*objective.outputs.values(), *samples.values()]
        model = Model(
            root=root.module,
            fields=fields,
            tensors=state.tensors,
            objective=objective,
            dtype=recipe.dtype,
            mode=mode,
            fit_tasks=state.fit_tasks,
            buffer_updates=updates_in_training(root, objective.scored, results),
            clones=state.clones,
            catalogue=catalogue,
            expression=partial(_extra_expression, scope, recipe.dtype),
            target=partial(_extra_target, scope, recipe.dtype),
            is_whole=nodes is not None and not state.report.errors and not state.failures,
            lora=lora,
            samples=samples,
            failed_at=set(state.first_failed),
        )
        return model, state


def _types_that_read_time(item: Item) -> set[str]:
    """Return the layer types in `item` that need time order. With none, no build is needed."""
    if isinstance(item.value, dict | list):
        inner = item.value.values() if isinstance(item.value, dict) else item.value
        return set().union(*map(_types_that_read_time, inner))
    kind = layer_types().get(item.value)
    return {item.value} if kind and issubclass(kind, FittedLayer) and kind.reads_time else set()


def _extra_expression(scope: Scope, dtype: str, name: str, item: Item) -> Value:
    """Evaluate an expression on a finished model. It is new, so the current rules apply."""
    state = replace(scope.state, report=Report(), is_format_1=False)
    scope = replace(scope, state=state).detached(name)
    with using(FLOAT, dtype), state.budget.enforced(), scope.attempt(item.span):
        return scope.expression(item)
    raise NncliError.of(state.report.diagnostics)


def _extra_target(scope: Scope, dtype: str, spec: FieldSpec, output: Value) -> Target:
    with using(FLOAT, dtype):
        fields = {spec.name: _field(spec.name, spec)}
        state = replace(scope.state, fields=fields, specs={spec.name: spec})
        inner = replace(scope, state=state).seeing(fields).detached(f"outputs.{spec.name}")
        return Target.of(inner, spec.name, output)


def _neighbours(ranks: dict[str, int], likely: dict[str, Sequence[int]]) -> list[dict[str, int]]:
    """Return the guesses that change one field's rank, or give all fields the same rank."""
    singly = [ranks | {name: rank} for name in ranks for rank in likely[name]]
    together = [
        ranks | {name: rank for name in ranks if rank in likely[name]}
        for rank in _LIKELY_RANKS["number"]
    ]
    return [each for each in singly + together if each != ranks]


def _field_input(spec: FieldSpec) -> Value:
    dtype = "int64" if spec.kind == "category" else FLOAT.get()
    type = Type(spec.shape or (), dtype, batched=True, classes=spec.classes)
    return Feed(FeedKind.FIELD, spec.name).input(type)


def _field(name: str, spec: FieldSpec | None) -> ModuleNode:
    """Make the module of a field: its graph input, and any parts, `known` and `length`."""
    module = ModuleNode(name, "field", None, kind="field")
    if spec is None:
        return module
    module.value = _field_input(spec)
    type = module.value.type
    for part in spec.parts:
        member = ModuleNode(part.name, "field", None, _field_input(part), "result")
        module.members[part.name.removeprefix(f"{name}.")] = member
    if spec.masked:
        known = Feed(FeedKind.FIELD, f"{name}.known").input(Type(type.shape, "bool", batched=True))
        known = with_end(spec, known)
        module.members["known"] = ModuleNode(f"{name}.known", "field", None, known, "result")
    if spec.padded:
        *outer, size = type.shape[: spec.padded_axis + 1]
        counts = Type(tuple(outer), "int64", batched=True, classes=size + 1)
        length = Feed(FeedKind.FIELD, f"{name}.length").input(counts)
        module.members["length"] = ModuleNode(f"{name}.length", "field", None, length, "result")
    return module


def output_names(recipe: Recipe) -> list[str]:
    """Return the names under `outputs`. The data needs them first, to tell which are targets."""
    ignored = Report()  # building reports any error
    return list(section_entries(recipe.section("outputs"), recipe.names, "outputs", ignored))


def check_unused_blocks(recipe: Recipe, model: Model, report: Report) -> None:
    """Build each unused block without inputs, and add its errors to `report`.

    An error in an included file is only a warning, as its blocks may need another recipe's vars.
    """
    catalogue = Catalogue(recipe.section("blocks"), model.catalogue.names, Report())
    state = BuildState(Report(), families=recipe.section("families"))
    for name, block in catalogue.blocks.items():
        if block is None or name in model.catalogue.used_blocks:
            continue
        args = {key: FAILED if x.value is None else x for key, x in block.args.items()}
        with using(FLOAT, recipe.dtype), state.budget.enforced():
            scope = NodeBuilder.root(state, Mode(), catalogue).member(name, name, None)
            scope = replace(scope, names=catalogue.names.with_values(args), blocks=(name,))
            with scope.attempt(block.span("body")):
                scope.body(block.body, dict.fromkeys(block.inputs))
    reported = {each.span for each in report.diagnostics}
    for found in state.report.diagnostics:
        if found.span not in reported:
            is_own = found.span is None or found.span.file == recipe.path
            report.add(found if is_own else replace(found, severity="warning"))
