"""A `ModelSpec` builds a `Model` from a recipe and the types of its fields."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nncli.diagnostics import Report
from nncli.ir.types import FLOAT, Type, using
from nncli.model.building.builder import ModelBuilder
from nncli.model.core.namespace import Level
from nncli.model.core.scope import Mode
from nncli.model.feeds import Feed, FeedKind
from nncli.model.layer_types.fitted import FittedLayer
from nncli.model.layer_types.registry import layer_types
from nncli.model.model import Model
from nncli.model.modules import ModuleNode
from nncli.model.objective.assembly import build_objective
from nncli.model.objective.endings import with_end
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.recipe import Recipe
from nncli.recipe.stages import staged
from nncli.recipe.substitution import FAILED, Names
from nncli.recipe.tree import Item
from nncli.unknown import UNKNOWN

_LIKELY_RANKS: dict[str, Sequence[int]] = {"number": (1, 0, 2, 3, 4), "category": (0, 1, 2)}


@dataclass(frozen=True)
class ModelSpec:
    """A recipe with what its data tells. It builds a model for each mode."""

    recipe: Recipe
    specs: Mapping[str, FieldSpec]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """By family, the units of the fitted layers that leave their number to the data."""

    @property
    def is_literal(self) -> bool:
        """Whether it is of a run of format 1, whose outputs and loss mean just what they say."""
        return bool(self.recipe.data and self.recipe.data.rules == 1)

    @property
    def names(self) -> Names:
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
        """Whether a layer needs the rows in order. Building tells that even where it fails."""
        if not (kinds := _kinds_that_read_time(self.recipe.tree)):
            return False
        return any(part.type in kinds for part in self.build(Report()).root.walk())

    def build(self, report: Report, mode: Mode = Mode(), stage: Item | None = None) -> Model:  # noqa: B008
        """Faults go into `report`. A stage may bring its own `loss` and `metrics`.

        Without data a field's rank may be unknown. Then only what is wrong for the ranks that fit
        best is a fault. They are searched for by changing one field's, or all at once.
        """
        likely = {
            name: _LIKELY_RANKS[spec.kind]
            for name, spec in self.specs.items()
            if spec.shape is None
        }

        def attempt(ranks: dict[str, int]) -> _Attempt:
            guessed = {name: self.specs[name].of_rank(rank) for name, rank in ranks.items()}
            found = Report()
            model = self._build({**self.specs, **guessed}, found, mode, stage)
            return _Attempt(model.scope.builder.failures, ranks, found, model)

        best = attempt({name: ranks[0] for name, ranks in likely.items()})
        while best.failures:
            others = map(attempt, _neighbours(best.ranks, likely))
            if not (better := next((x for x in others if x.failures < best.failures), None)):
                break
            best = better
        for diagnostic in best.report.diagnostics:
            report.add(diagnostic)
        return best.model

    def _build(
        self, specs: Mapping[str, FieldSpec], report: Report, mode: Mode, stage: Item | None
    ) -> Model:
        recipe = self.recipe
        with using(FLOAT, recipe.dtype):
            builder = ModelBuilder(self.names, mode, report, self.sizes)
        builder.is_strict = not self.is_literal
        with using(FLOAT, recipe.dtype), builder.budget.enforced():
            builder.define_blocks(recipe.section("blocks"))
            scope = builder.root()
            fields = {name: _field(name, specs.get(name)) for name in recipe.field_names}
            builder.fields, builder.specs = fields, specs
            level = Level(scope.visible)
            for name, part in fields.items():
                level.add(name, part)
            if nodes := recipe.section("model"):
                builder.nodes(scope, nodes, level)
            top = Level(level.so_far())
            for name, part in scope.module.members.items():
                if name not in fields:
                    top.add(name, part)
            scope = replace(scope, visible=top.so_far())
            sections = {key: staged(recipe, stage, key) for key in ("outputs", "loss", "metrics")}
            targets = {name: specs.get(name) or FieldSpec(name, "number", ()) for name in fields}
            objective = build_objective(scope, targets, sections, self.is_literal)
        is_whole = nodes is not None and not report.errors and not builder.failures
        return Model(
            scope.module, fields, builder.tensors, objective, recipe.dtype, scope, is_whole
        )


def _kinds_that_read_time(item: Item) -> set[str]:
    """Those that are named anywhere in it. Most recipes name none, and so need no building."""
    if isinstance(item.value, dict | list):
        inner = item.value.values() if isinstance(item.value, dict) else item.value
        return set().union(*map(_kinds_that_read_time, inner))
    kind = layer_types().get(item.value)
    return {item.value} if kind and issubclass(kind, FittedLayer) and kind.reads_time else set()


class _Attempt(NamedTuple):
    failures: int
    ranks: dict[str, int]
    report: Report
    model: Model


def _neighbours(ranks: dict[str, int], likely: dict[str, Sequence[int]]) -> list[dict[str, int]]:
    singly = [ranks | {name: rank} for name in ranks for rank in likely[name]]
    together = [
        ranks | {name: rank for name in ranks if rank in likely[name]}
        for rank in _LIKELY_RANKS["number"]
    ]
    return [each for each in singly + together if each != ranks]


def _field(name: str, spec: FieldSpec | None) -> ModuleNode:
    part = ModuleNode(name, "field", None, kind="field")
    if spec is None:
        return part
    dtype = "int64" if spec.kind == "category" else FLOAT.get()
    type = Type(spec.shape or (), dtype, batched=True, classes=spec.classes)
    part.value = Feed(FeedKind.FIELD, name).input(type)
    if spec.masked:
        known = Feed(FeedKind.FIELD, f"{name}.known").input(Type(type.shape, "bool", batched=True))
        known = with_end(spec, known)
        part.members["known"] = ModuleNode(f"{name}.known", "field", None, known, "result")
    if spec.padded:
        *outer, size = type.shape[: spec.padded_axis + 1]
        counts = Type(tuple(outer), "int64", batched=True, classes=size + 1)
        length = Feed(FeedKind.FIELD, f"{name}.length").input(counts)
        part.members["length"] = ModuleNode(f"{name}.length", "field", None, length, "result")
    return part


def output_names(recipe: Recipe) -> list[str]:
    """Those that are fields are the targets, which the data must know before the model is built."""
    with Report().catching():  # building reports any fault
        outputs = recipe.names.resolve(recipe.section("outputs") or Item({}))
        if isinstance(outputs.value, dict):
            return [name for name, item in outputs.value.items() if item.value is not None]
    return []
