"""A `SavedModel` is a trained model, rebuilt from its file with its weights and encoders."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from nncli.data.cache import DataCache
from nncli.data.dataset import Dataset, Given, Rows, load_dataset, read_rows
from nncli.data.encoders import Encoder
from nncli.data.fields import field_spec
from nncli.data.splits.leaks import RowSketch
from nncli.diagnostics import Report
from nncli.engine.cost_model import Work
from nncli.inference.misfits import raise_other_errors, usable_part
from nncli.ir.graph import Graph, Value
from nncli.model.core.scope import Mode
from nncli.model.model import Model, ModelSpec, output_names
from nncli.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from nncli.recipe.data_options import DataOptions
from nncli.recipe.recipe import Recipe
from nncli.recipe.tree import Item
from nncli.runtime.engine_choice import inference_engine
from nncli.runtime.launcher import ParallelOptions, requested_parallelism
from nncli.runtime.runner import Runtime, chunk_rows
from nncli.runtime.weights import Weights
from nncli.sources.mapped_tensors import Tensor
from nncli.storage.model_statistics import Calibration, ColumnSummary


@dataclass(frozen=True)
class SavedModel:
    """A `SavedModel` is a trained model. Its loss, metrics and data are those of its last stage."""

    model_spec: ModelSpec
    model: Model
    weights: Weights
    encoders: Mapping[str, Encoder]
    data: DataOptions
    trained_on: Sequence[RowSketch] | None = ()
    """The rows that the weights have seen. None in file format 1."""
    diverged: str | None = None
    """Why the weights are not a trained model, if they diverged."""
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    column_summaries: Mapping[str, ColumnSummary] | None = None

    @property
    def recipe(self) -> Recipe:
        return self.model_spec.recipe

    @cached_property
    def parallel(self) -> ParallelOptions:
        """The `parallel` options that are set anew. Those saved by training do not apply."""
        recipe, report = self.recipe, Report()
        given = (recipe.section("parallel") or Item({})).value
        items = given.items() if isinstance(given, dict) else ()
        stored = [key for key, item in items if item.span.file == recipe.path]
        requested = requested_parallelism(recipe, report, without=stored)
        report.raise_errors()
        return requested

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        tensors: Mapping[str, Tensor],
        encoders: Mapping[str, Encoder],
        report: Report,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> SavedModel:
        """Build the recipe's model, and load `tensors` into weights that `group` shares.

        What no longer fits is left out, and is added to `report` as a `Misfit`.
        """
        stages = recipe.stage_items(report).values()
        *_, stage = stages
        data, targets = recipe.staged_data(stage, report), output_names(recipe)
        raise_other_errors(report)
        assert data is not None
        encoders = {
            name: each.with_options(data.fields.get(name)) for name, each in encoders.items()
        }
        specs = {
            name: field_spec(name, encoder, data, targets) for name, encoder in encoders.items()
        }
        model_spec = ModelSpec(recipe, specs)
        mode = Mode(copies=recipe.copies_after(stages))
        model = model_spec.build(found := Report(), mode, stage)
        if sizes := model.sizes_in(tensors):
            model_spec = replace(model_spec, sizes=sizes)
            model = model_spec.build(found, mode, stage)
        model = usable_part(model, model_spec, tensors, encoders, found, report)
        weights = Weights.of(model.tensors, recipe.dtype, tensors, group)
        return cls(model_spec, model, weights, encoders, data)

    @property
    def first_member(self) -> SavedModel:
        """The model itself, or the member that stands for an ensemble in `inspect`."""
        return self

    def by_fold(self) -> list[SavedModel]:
        """Return the models that predict the validation rows: with folds, one for each fold."""
        return [self]

    def uncompiled(self) -> SavedModel:
        """Return the model on the `numpy` engine, for work too small to repay compiling."""
        model_spec = replace(self.model_spec, recipe=replace(self.recipe, engine="numpy"))
        return replace(self, model_spec=model_spec)

    def opener(self) -> Callable[[ProcessGroup], SavedModel]:
        """Return a picklable function that opens this model on weights that a group shares."""
        return partial(SavedModel.of, self.recipe, self.weights.saved(), self.encoders, Report())

    def runtime(self, outputs: Sequence[Value], rows: int) -> Runtime:
        """Return a runtime with the engine that suits computing `outputs` for `rows` rows."""
        size = chunk_rows(outputs, rows)
        work = Work(Graph.of(outputs), size, -(-rows // size))
        engine = inference_engine(self.recipe, work, self.weights.group.size)
        return Runtime(engine, self.weights, self.recipe.seed)

    def dataset(self, report: Report, cache: DataCache | None = None) -> Dataset:
        """Read the data that the model was trained and scored on again."""
        return load_dataset(
            self.data,
            targets=self.model.objective.targets,
            seed=self.recipe.seed,
            dtype=self.recipe.dtype,
            report=report,
            preset=self.encoders,
            cache=cache,
        )

    def read(
        self,
        source: Given,
        fields: Collection[str],
        report: Report,
        *,
        predicting: bool,
        keep: Sequence[str] = (),
    ) -> Rows:
        """Read and encode `fields` from `source`, with the saved encoders."""
        fields = {*fields, *map(self.data.original, fields)}
        rows = read_rows(
            source,
            self.data,
            {name: encoder for name, encoder in self.encoders.items() if name in fields},
            targets=self.model.objective.targets,
            dtype=self.recipe.dtype,
            report=report,
            predicting=predicting,
            keep=keep,
        )
        report.raise_errors()
        return rows
