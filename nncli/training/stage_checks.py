"""This module checks that a stage can be trained as written, before any time or memory is spent.

It looks at the stage's length, memory, monitored metric, ignored options and loss weight.
"""

from __future__ import annotations

import numpy as np

from nncli.diagnostics import AlreadyReported, NncliError, Report, suggest
from nncli.engine.program import Engine
from nncli.inference.evaluator import score_names
from nncli.ir.graph import inputs_of, toposort
from nncli.model.feeds import Feed, FeedKind
from nncli.parallel.machine import memory_shortage
from nncli.recipe.options import Options
from nncli.runtime.runner import Feeds, Runner, Runtime, chunk_rows, chunks
from nncli.runtime.weights import Weights
from nncli.training.fitting.statistics import check_memory
from nncli.training.optimizers import Lbfgs, Muon, Sgd
from nncli.training.stage import Stage
from nncli.training.updates import Update
from nncli.unknown import Unknown
from nncli.wording import counted, quoted

_MOST_OF_START = 0.1  # the share of the first weights in a final average that gets no warning


def check_stage(stage: Stage, report: Report) -> None:
    """Report what would make training this stage fail or do nothing."""
    with report.catching():
        for update in stage.updates if stage.options.updates else ():
            _check_update(stage, update, report)
        _check_length(stage, report)
    with report.catching():
        check_memory(stage.evaluation)
        _check_training_memory(stage)
    names, monitor = score_names(stage.evaluation.objective), stage.options.monitor
    if stage.trainable and monitor.metric not in names:
        message = f"there is no metric `{monitor.metric}` to monitor"
        report.error(message, monitor.span("metric"), help=suggest(monitor.metric, names))
    elif stage.trainable and not (stage.data and stage.data.rules == 1):  # an old run resumes
        _check_goal(stage, report)
        for update in (each for each in stage.updates if each.trainable):
            _check_ignored_options(stage, update, report)
            if stage.splits and stage.steps():
                with report.catching():
                    _check_loss_weight(stage, update)
        _check_average(stage, report)
    if stage.splits and not stage.batches().steps_per_epoch:
        report.error(
            f"`last_batch: drop` leaves no batch of {stage.options.batch} "
            f"among {len(stage.splits['train'])} training rows",
            stage.options.span("last_batch"),
            help="lower `batch`, or `keep` the short one",
        )


def _check_update(stage: Stage, update: Update, report: Report) -> None:
    """Require that one of the listed `updates` has something to do."""
    what, span = f"the update `{update.name}`", stage.options.key_span("updates", update.name)
    if update.model.objective.loss is None:
        raise NncliError(f"{what} has no loss", span, help="give it, or the recipe, a `loss`")
    if not update.trainable:
        if report.errors:  # a selector that matches nothing may be the cause
            raise AlreadyReported()
        advice = "`only` must select parameters that are not frozen, and that its loss depends on"
        if stage.name:
            advice += f"; `updates: {{{update.name}: null}}` drops it from the stage `{stage.name}`"
        raise NncliError(f"{what} has nothing to train", span, help=advice)


def _check_average(stage: Stage, report: Report) -> None:
    decay, steps = stage.options.ema, stage.steps() if stage.splits else stage.options.steps
    if decay and steps and (share := decay**steps) > _MOST_OF_START:
        report.warn(
            f"after {counted(steps, 'step')}, {share:.0%} of the average is the first weights",
            stage.options.span("ema"),
            help="lower `ema`, or train for longer",
        )


def _check_length(stage: Stage, report: Report) -> None:
    """Require a length where there is something to train, and the other way round."""
    options, model = stage.options, stage.training
    what = f"the stage `{stage.name}`" if stage.name else "`train`"
    length = options.epochs if options.steps is None else options.steps
    if stage.trainable and length is None:
        advice = "add `epochs: 10`, say" if stage.name else "add `train: {epochs: 10}`, say"
        raise NncliError(f"{what} needs `epochs` or `steps`", options.key_span(), help=advice)
    if stage.trainable or not length:
        return
    message, span = f"{what} has nothing to train", options.key_span()
    if not model.root.parameters():
        report.warn(f"{message}: the model has no parameters", span, help="remove its length")
    elif model.objective.loss is None:
        fields = quoted(model.fields)
        advice = f"name an output after the field that it predicts ({fields}), or add `loss`"
        raise NncliError(f"{message}: there is no loss", span, help=advice)
    elif stage.frozen:
        message += ": every parameter that the gradient reaches is frozen"
        raise NncliError(message, options.span("freeze"), help="`unfreeze` some of them")
    else:
        advice = "compute the loss from layers; `stop_gradient` and comparisons pass none"
        raise NncliError(f"{message}: no gradient reaches a parameter", span, help=advice)


def _check_training_memory(stage: Stage) -> None:
    """Refuse a model whose tensors, gradients and optimizer state alone exceed the memory."""
    model = stage.evaluation
    sizes = {path: x.size for path, x in model.tensors.items() if not isinstance(x.size, Unknown)}
    mapped = {path for path, tensor in model.tensors.items() if tensor.pretrained}
    held = sum(x for path, x in sizes.items() if path in stage.trainable or path not in mapped)
    copies = [(1 + each.optimizer.state_size, each.trainable) for each in stage.updates]
    copies += [(1, stage.trainable)] if stage.options.ema else []
    elements = held + sum(count * sizes.get(path, 0) for count, paths in copies for path in paths)
    if shortage := memory_shortage(elements * np.dtype(model.dtype).itemsize):
        node = max(model.root.nodes, key=lambda x: sum(sizes.get(t.path, 0) for t in x.tensors()))
        raise NncliError(
            f"the model is too large for memory: training its {sum(sizes.values()):,} weights "
            + shortage,
            node.span,
            help=f"make `{node.path}` smaller, as it has the most, or `freeze` some layers",
        )


def _check_goal(stage: Stage, report: Report) -> None:
    monitor, goal = stage.options.monitor, stage.built_in_goal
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


def _check_ignored_options(stage: Stage, update: Update, report: Report) -> None:
    options, optimizer, scales = stage.options, update.optimizer, update.trainable.values()
    if isinstance(optimizer, Muon) and not update.matrices:
        report.error(
            "`muon` has no matrix to train, so its `lr` would do nothing",
            optimizer.key_span(),
            help="use `adamw` for embeddings, biases and what `exclude` selects",
        )
    changes_gradient = {"clip": options.clip, "grad_scale": any(x.gradient != 1 for x in scales)}
    for key, is_set in changes_gradient.items():
        if is_set and isinstance(optimizer, Lbfgs):
            report.error(
                f"`lbfgs` can't go with `{key}`: its line search needs the true gradient",
                options.key_span(key),
                help=f"remove it, or set `{key}: null` in this stage",
            )

    def require(needed: str, key: str, owner: Options) -> None:
        # A 0 that is written out, as in a sweep, turns the pair off on purpose.
        if not (getattr(optimizer, needed) or needed in optimizer.model_fields_set):
            advice = f"give the optimizer a `{needed}`, or remove `{key}`"
            report.error(
                f"`{key}` does nothing without `{needed}`", owner.key_span(key), help=advice
            )

    if any(each.decay not in (0, 1) for each in scales):
        require("weight_decay", "decay_scale", options)
    if isinstance(optimizer, Sgd) and optimizer.dampening:
        require("momentum", "dampening", optimizer)


def _check_loss_weight(stage: Stage, update: Update) -> None:
    """Refuse a loss that has weight 0 on every training row.

    A weight that depends on the model's tensors or on the step may grow later, so it passes.
    """
    model, rows = update.model, stage.splits["train"]
    assert model.objective.loss
    weight = model.objective.loss.weight
    kinds = {Feed.of(value).kind for value in inputs_of([weight])}
    sizes = (value.type.size for node in toposort([weight]) for value in node.outputs)
    if kinds - {FeedKind.FIELD} or any(isinstance(size, Unknown) for size in sizes):
        return
    runtime = Runtime(Engine("reference"), Weights({}, model.dtype), seed=0)
    capacity = chunk_rows([weight], len(rows), runtime.engine.name)
    runner = Runner([weight], Feeds(runtime, capacity))
    for chunk in chunks(len(rows), capacity):
        runner.run(rows, *chunk)
        if runner.results[0].any():
            return
    raise NncliError(
        "the loss has weight 0 on every training row, so nothing would be trained",
        weight.node.origin.span,
        help="check its `weight`; a term counts only in rows where all its fields are known, "
        "so give fields that are never known together a term each, as in `mse(p, y) + mse(q, z)`",
    )
