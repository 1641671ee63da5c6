"""One stage's settings, resolved against the model and the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from nncli.data.batches import BatchOrder
from nncli.data.dataset import Rows
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.evaluator import score_names
from nncli.inference.metrics import HIGHER_IS_BETTER
from nncli.ir.graph import Value, toposort
from nncli.ir.primitives.elementwise import StopGradient
from nncli.model.core.scope import Mode
from nncli.model.model import Model
from nncli.model.selectors import select, select_tensors
from nncli.model.spec import ModelSpec
from nncli.recipe.data_options import DataOptions
from nncli.recipe.tree import Item
from nncli.training.fitting.solving import check_memory
from nncli.training.footprint import check_footprint
from nncli.training.loss_weight import check_loss_weight
from nncli.training.optimizers import Lbfgs, Sgd
from nncli.training.options import TrainOptions
from nncli.wording import quoted


class Scales(NamedTuple):
    gradient: float
    lr: float
    decay: float


@dataclass(frozen=True)
class Stage:
    name: str
    options: TrainOptions
    data: DataOptions | None
    splits: dict[str, Rows]
    """Empty if no data was read."""
    evaluation: Model
    training: Model
    frozen: frozenset[str]
    trainable: dict[str, Scales]
    """The parameters that are not frozen and that the loss's gradient reaches."""
    reset: list[str]
    fit: list[str]
    """The fitted tensors to solve again."""
    seed: int
    item: Item
    copies: tuple[tuple[str, bool], ...]
    rebuilt: Callable[[Mode], Model]

    def batches(self, rows: int | None = None) -> BatchOrder:
        rows, options = rows or len(self.splits["train"]), self.options
        batch = rows if options.batch == "all" else options.batch
        if options.last_batch == "keep":
            batch = min(batch, rows)
        return BatchOrder(
            rows, batch, shuffle=options.shuffle, last_batch=options.last_batch, seed=self.seed
        )

    def steps(self, rows: int | None = None) -> int:
        if not self.trainable:
            return 0
        return self.options.steps or (self.options.epochs or 0) * self.batches(rows).steps_per_epoch

    @property
    def maximises(self) -> bool:
        return (self.options.monitor.goal or self._built_in_goal) == "max"

    @property
    def _built_in_goal(self) -> str | None:
        name = self.options.monitor.metric
        if name in self.evaluation.objective.metrics:
            return None
        return "max" if name.rpartition(".")[2] in HIGHER_IS_BETTER else "min"

    def check(self, report: Report) -> None:
        """What only training cares for."""
        with report.catching():
            self._check_length(report)
        with report.catching():
            check_memory(self.evaluation)
            check_footprint(self.evaluation, self.trainable, self.options.optimizer)
        names, monitor = score_names(self.evaluation.objective), self.options.monitor
        if self.trainable and monitor.metric not in names:
            message = f"there is no metric `{monitor.metric}` to monitor"
            report.error(message, monitor.span("metric"), help=suggest(monitor.metric, names))
        elif self.trainable and not (self.data and self.data.rules == 1):  # an old run resumes
            self._check_goal(report)
            self._check_ignored_options(report)
            if self.splits:
                with report.catching():
                    check_loss_weight(self.training, self.splits["train"])
        if self.splits and not self.batches().steps_per_epoch:
            report.error(
                f"`last_batch: drop` leaves no batch of {self.options.batch} "
                f"among {len(self.splits['train'])} training rows",
                self.options.span("last_batch"),
                help="lower `batch`, or `keep` the short one",
            )

    def _check_goal(self, report: Report) -> None:
        monitor, goal = self.options.monitor, self._built_in_goal
        if not (monitor.goal or goal):
            report.error(
                f"`monitor` needs to know whether a higher or a lower `{monitor.metric}` is better",
                monitor.span("metric"),
                help=f"write `monitor: {{metric: {monitor.metric}, goal: max}}`, or `goal: min`",
            )
        elif monitor.goal and goal and monitor.goal != goal:
            report.error(
                f"`goal: {monitor.goal}` would keep the weights with the worst `{monitor.metric}`",
                monitor.span("goal"),
                help=f"set `goal: {goal}`",
            )

    def _check_ignored_options(self, report: Report) -> None:
        options, optimizer, scales = self.options, self.options.optimizer, self.trainable.values()
        if isinstance(optimizer, Lbfgs):
            is_scaled = any(each.gradient != 1 for each in scales)
            for key, is_set in (("clip", options.clip), ("grad_scale", is_scaled)):
                if is_set:
                    report.error(
                        f"`lbfgs` can't go with `{key}`: its line search needs the true gradient",
                        options.key_span(key),
                        help=f"remove it, or set `{key}: null` in this stage",
                    )
        scales_decay = any(each.decay not in (0, 1) for each in scales)
        for key, is_set, owner, needed in (
            ("decay_scale", scales_decay, options, "weight_decay"),
            (
                "dampening",
                isinstance(optimizer, Sgd) and optimizer.dampening,
                optimizer,
                "momentum",
            ),
        ):
            # A 0 that is written out, as in a sweep, turns the pair off on purpose.
            if is_set and not (getattr(optimizer, needed) or needed in optimizer.model_fields_set):
                report.error(
                    f"`{key}` does nothing without `{needed}`",
                    owner.key_span(key),
                    help=f"give the optimizer a `{needed}`, or remove `{key}`",
                )

    def _check_length(self, report: Report) -> None:
        options = self.options
        what = f"the stage `{self.name}`" if self.name else "`train`"
        length = options.epochs if options.steps is None else options.steps
        if self.trainable and length is None:
            advice = "add `epochs: 10`, say" if self.name else "add `train: {epochs: 10}`, say"
            raise NncliError(f"{what} needs `epochs` or `steps`", options.key_span(), help=advice)
        if self.trainable or not length:
            return
        message, span = f"{what} has nothing to train", options.key_span()
        if not self.training.root.parameters():
            report.warn(f"{message}: the model has no parameters", span, help="remove its length")
        elif self.training.objective.loss is None:
            fields = quoted(self.training.fields)
            advice = f"name an output after the field that it predicts ({fields}), or add `loss`"
            raise NncliError(f"{message}: there is no loss", span, help=advice)
        elif self.frozen:
            message += ": every parameter that the gradient reaches is frozen"
            raise NncliError(message, options.span("freeze"), help="`unfreeze` some of them")
        else:
            advice = "compute the loss from layers; `stop_gradient` and comparisons pass none"
            raise NncliError(f"{message}: no gradient reaches a parameter", span, help=advice)


def _reached_by_gradient(loss: Value) -> set[Value]:
    reached = {loss}
    for node in reversed(toposort([loss])):
        if not reached.isdisjoint(node.outputs) and not isinstance(node.op, StopGradient):
            reached.update(value for value in node.inputs if value.type.is_float)
    return reached


def resolve_stage(
    name: str,
    item: Item,
    options: TrainOptions,
    model_spec: ModelSpec,
    data: tuple[DataOptions | None, dict[str, Rows]],
    seed: int,
    copies: tuple[tuple[str, bool], ...],
    report: Report,
) -> Stage:
    def build(mode: Mode) -> Model:
        return model_spec.build(report, replace(mode, copies=copies), item)

    evaluation = build(Mode())
    root = evaluation.root

    def tensors(key: str) -> list[str]:
        found = []
        for place, selector in enumerate(getattr(options, key)):
            with report.catching():
                found += select_tensors(root, selector, options.span(key, place))
        return found

    def factors(key: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for selector, factor in getattr(options, key).items():
            with report.catching():
                paths = select_tensors(root, selector, options.key_span(key, selector))
                found |= dict.fromkeys(paths, factor)
        return found

    frozen = frozenset(tensors("freeze")) - frozenset(tensors("unfreeze"))
    cut: set[str] = set()
    for place, selector in enumerate(options.stop_gradient):
        with report.catching(span := options.span("stop_gradient", place)):
            if not (nodes := [part.path for part in select(root, selector) if part.kind == "node"]):
                raise NncliError(f"`{selector}` matches no node", span, help="name a layer")
            cut.update(nodes)

    training = build(Mode(True, frozen, frozenset(cut)))
    loss = training.objective.loss
    reached = _reached_by_gradient(loss.total) if loss else set()
    scales = [factors(key) for key in ("grad_scale", "lr_scale", "decay_scale")]
    trainable = {
        path: Scales(*(each.get(path, 1) for each in scales))
        for path, tensor in training.tensors.items()
        if tensor.role == "parameter" and tensor.value in reached and path not in frozen
    }
    roles = {path: evaluation.tensors[path].role for path in tensors("reset")}
    reset = [path for path, role in roles.items() if role != "fitted"]
    fit = [*_to_fit(evaluation, options, report), *(roles.keys() - reset)]
    _check_copies(evaluation, options, report)
    return Stage(
        name,
        options,
        *data,
        evaluation,
        training,
        frozen,
        trainable,
        reset,
        fit,
        seed,
        item,
        copies,
        build,
    )


def _to_fit(model: Model, options: TrainOptions, report: Report) -> list[str]:
    found = []
    for place, selector in enumerate(options.fit):
        with report.catching(span := options.span("fit", place)):
            paths = select_tensors(model.root, selector)
            fitted = [path for path in paths if model.tensors[path].role == "fitted"]
            if model.is_whole and not fitted:
                advice = "name one such as a `pca`; `reset` starts other layers afresh"
                raise NncliError(f"`{selector}` matches no fitted layer", span, help=advice)
            found += fitted
    return found


def _check_copies(model: Model, options: TrainOptions, report: Report) -> None:
    clones = sorted(model.clones)
    for path in options.copies:
        if model.is_whole and path not in clones:
            span = options.key_span("copies", path)
            report.error(f"`{path}` is no clone", span, help=suggest(path, clones))
