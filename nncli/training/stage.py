"""This module resolves the options of one training stage against the model and the data.

It builds the stage's two models, and turns selectors such as `freeze` into tensor paths.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from nncli.data.batches import BatchOrder
from nncli.data.dataset import Rows
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.metrics import is_higher_better
from nncli.model.core.scope import Mode
from nncli.model.lora import frozen_by_lora
from nncli.model.model import Model, ModelSpec
from nncli.model.selectors import select, select_tensors
from nncli.recipe.data_options import DataOptions
from nncli.recipe.tree import Item
from nncli.training.optimizers import Optimizer
from nncli.training.options import TrainOptions, selected
from nncli.training.updates import Scales, Update, resolve_updates


@dataclass(frozen=True)
class StageSpec:
    """A `StageSpec` is a stage as the recipe and the data give it, before any model is built."""

    name: str
    item: Item
    """The stage's section of the recipe, merged over `train`."""
    options: TrainOptions
    data: DataOptions | None
    splits: dict[str, Rows]
    """The rows of each split. It is empty if no data was read."""
    seed: int
    copies: tuple[tuple[str, bool], ...]
    """Each clone's path, with whether it has copies in this stage."""

    def batches(self, rows: int | None = None) -> BatchOrder:
        """Return the order of batches over that many rows, by default the training rows."""
        rows, options = rows or len(self.splits["train"]), self.options
        batch = rows if options.batch == "all" else options.batch
        if options.last_batch == "keep":
            batch = min(batch, rows)
        return BatchOrder(
            rows, batch, shuffle=options.shuffle, last_batch=options.last_batch, seed=self.seed
        )


@dataclass(frozen=True)
class Stage(StageSpec):
    """A `Stage` is a stage with its models, and with the tensors that its selectors match."""

    evaluation: Model
    training: Model
    rebuilt: Callable[[Mode], Model]
    """The function that builds this stage's model in another mode."""
    frozen: frozenset[str]
    updates: list[Update]
    trainable: dict[str, Scales]
    """The parameters that any of the updates changes."""
    reset: list[str]
    """The tensors to initialise again when the stage starts."""
    fit: list[str]
    """The fitted tensors to solve again when the stage starts."""

    def steps(self, rows: int | None = None) -> int:
        """Return the number of steps, which is 0 if there is nothing to train."""
        if not self.trainable:
            return 0
        return self.options.steps or (self.options.epochs or 0) * self.batches(rows).steps_per_epoch

    @property
    def peak_lr(self) -> float:
        """The highest `lr` of the stage's optimizers, which is the one that the schedule gives."""
        return max(max(x.optimizer.lr, x.optimizer.elementwise.lr) for x in self.updates)

    def lr_ratio(self, optimizer: Optimizer) -> float:
        """Return the factor from the schedule's rate to that of one of the stage's optimizers."""
        return optimizer.lr / self.peak_lr if self.peak_lr else 1

    @property
    def keeps_best(self) -> bool:
        """Whether the stage keeps its best weights. By default, no update's loss chooses them."""
        has_own_loss = self.evaluation.objective.summed_loss is not None
        is_judged = "valid" in self.splits and (
            has_own_loss or self.options.monitor.metric != "loss"
        )
        return self.options.keep == "best" if self.options.keep else is_judged

    @property
    def maximises(self) -> bool:
        """Whether a higher value of the monitored metric is better."""
        return (self.options.monitor.goal or self.built_in_goal) == "max"

    @property
    def built_in_goal(self) -> str | None:
        """The better direction of the monitored metric, or None if the recipe defines it."""
        name, objective = self.options.monitor.metric, self.evaluation.objective
        if name in objective.metrics.keys() - {f"{each}.loss" for each in objective.updates}:
            return None
        return "max" if is_higher_better(name) else "min"


def resolve_stage(spec: StageSpec, model_spec: ModelSpec, report: Report) -> Stage:
    """Build the stage's models and match its selectors. Errors go into `report`."""

    def build(mode: Mode) -> Model:
        return model_spec.build(report, replace(mode, copies=spec.copies), spec.item)

    options, evaluation = spec.options, build(Mode())
    tensors = partial(select_tensors, evaluation.root)

    def paths(key: str, select: Callable[[str], list[str]] = tensors) -> list[str]:
        return selected(options, key, select, report)

    def factors(key: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for selector, factor in getattr(options, key).items():
            with report.catching(options.key_span(key, selector)):
                found |= dict.fromkeys(tensors(selector), factor)
        return found

    frozen = frozenset([*frozen_by_lora(evaluation.root), *paths("freeze")])
    frozen -= frozenset(paths("unfreeze"))
    stopped = frozenset(paths("stop_gradient", partial(_select_nodes, evaluation)))
    bases = (node for node in evaluation.root.walk() if node.type == "pretrained")
    whole = (node.path for node in bases if frozen >= {x.path for x in node.parameters()})
    evaluating = frozenset(paths("evaluating", partial(_select_subtrees, evaluation)))
    training = build(Mode(True, frozen, stopped, evaluated=frozenset(whole), evaluating=evaluating))
    by_key = [factors(key) for key in ("grad_scale", "lr_scale", "decay_scale")]
    scales = {
        path: Scales(*(each.get(path, 1) for each in by_key))
        for path, tensor in training.tensors.items()
        if tensor.role == "parameter" and path not in frozen
    }
    updates = resolve_updates(options, training, scales, spec.seed, report)
    trainable = {k: x for k, x in scales.items() if any(k in each.trainable for each in updates)}
    roles = {path: evaluation.tensors[path].role for path in paths("reset")}
    reset = [path for path, role in roles.items() if role != "fitted"]
    fit = [*paths("fit", partial(_select_fitted, evaluation)), *(roles.keys() - reset)]
    for path in options.copies:
        if evaluation.is_whole and path not in evaluation.clones:
            advice = suggest(path, sorted(evaluation.clones))
            report.error(f"`{path}` is not a clone", options.key_span("copies", path), help=advice)
    given = spec.name, spec.item, options, spec.data, spec.splits, spec.seed, spec.copies
    return Stage(*given, evaluation, training, build, frozen, updates, trainable, reset, fit)


def _select_nodes(model: Model, selector: str) -> list[str]:
    if not (nodes := [x.path for x in select(model.root, selector) if x.kind == "node"]):
        raise NncliError(f"`{selector}` matches no node", help="name a layer")
    return nodes


def _select_subtrees(model: Model, selector: str) -> list[str]:
    _select_nodes(model, selector)  # for its error
    return [inner.path for module in select(model.root, selector) for inner in module.walk()]


def _select_fitted(model: Model, selector: str) -> list[str]:
    paths = select_tensors(model.root, selector)
    fitted = [path for path in paths if model.tensors[path].role == "fitted"]
    if model.is_whole and not fitted:
        advice = "name one such as a `pca`; `reset` starts other layers afresh"
        raise NncliError(f"`{selector}` matches no fitted layer", help=advice)
    return fitted
