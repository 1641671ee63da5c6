"""This module defines the options of a recipe's `train` section and of its stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nncli.diagnostics import Report
from nncli.model.batch_rows import DEFAULT_BATCH
from nncli.recipe.options import (
    Bool,
    Count,
    Float,
    Natural,
    NonNegative,
    OneOrMany,
    OptionError,
    Options,
    Positive,
    Raw,
    Share,
    Tagged,
    Text,
)
from nncli.recipe.recipe import Copies
from nncli.training.optimizers import OPTIMIZERS, Adam, Optimizer
from nncli.training.schedules import SCHEDULES, Schedule


class Monitor(Options):
    """The score that decides which weights are best."""

    shorthand = "metric"

    metric: Text = "loss"
    """`loss`, a target's metric such as `species.accuracy`, or a name under `metrics`."""
    goal: Literal["min", "max"] | None = None
    """Whether lower or higher is better. A name under `metrics` needs it."""


_Optimizer = Annotated[Optimizer, Tagged(OPTIMIZERS, default="adam")]


class UpdateOptions(Options):
    """One of the updates that take turns on each batch."""

    loss: Raw | None = None
    """In place of the stage's."""
    penalty: Raw | None = None
    """In place of the stage's."""
    only: OneOrMany[Text] = ()
    """Selectors: what this update changes. Default: all that is not frozen."""
    optimizer: _Optimizer = Adam.model_construct()
    """Laid over the stage's."""
    every: Count = 1
    """Steps between its turns. The first step has one."""


class TrainOptions(Options):
    """How to train, for the whole run or for one stage."""

    epochs: Natural | None = None
    """Passes over the training rows."""
    steps: Natural | None = None
    """Updates, in place of `epochs`."""
    batch: Count | Literal["all"] = DEFAULT_BATCH
    """Rows a step."""
    shuffle: Bool = True
    """Whether each epoch has a new order."""
    last_batch: Literal["keep", "drop", "wrap"] = "keep"
    """What becomes of an epoch's short last batch."""
    optimizer: _Optimizer = Adam.model_construct()
    schedule: Annotated[Schedule, Tagged(SCHEDULES, default="constant")] = (
        Schedule.model_construct()
    )
    clip: Positive | None = None
    """The limit on the norm of all gradients together."""
    updates: dict[Text, UpdateOptions] | None = None
    """Named updates that take turns on each batch, each with its own loss and optimizer."""
    ema: Share | None = None
    """The decay of a moving average of the weights, which is what is evaluated and saved."""
    freeze: OneOrMany[Text] = ()
    """Selectors: these stay untouched."""
    unfreeze: OneOrMany[Text] = ()
    """Selectors: exceptions to `freeze`, and to what `lora` freezes."""
    grad_scale: dict[Text, Float] = Field(default_factory=dict)
    """Selector to a factor on gradients, before clipping. The last match wins."""
    lr_scale: dict[Text, NonNegative] = Field(default_factory=dict)
    """Selector to a factor on the learning rate. The last match wins."""
    decay_scale: dict[Text, NonNegative] = Field(default_factory=dict)
    """Selector to a factor on the weight decay. The last match wins."""
    stop_gradient: OneOrMany[Text] = ()
    """Selectors: these nodes train, but pass no gradient to their inputs."""
    evaluating: OneOrMany[Text] = ()
    """Selectors: these nodes run as in evaluation, without dropout or batch statistics."""
    reset: OneOrMany[Text] = ()
    """Selectors: these are initialised again when the stage starts."""
    fit: OneOrMany[Text] = ()
    """Selectors: these fitted layers are solved again when the stage starts."""
    copies: Copies = Field(default_factory=dict)
    """A clone's path, to whether its slices have parameters of their own from this stage on."""
    reduce: Literal["mean", "sum"] = "mean"
    """With `sum`, the objective is not divided by the sum of the weights."""
    evaluate_every: Count | None = None
    """Steps between evaluations. Default: an epoch."""
    evaluate_at_start: Bool = False
    """Whether the stage's first weights compete for `best` too, on the validation split."""
    checkpoint_every: Count | None = None
    """Steps between checkpoints. Default: about one a minute."""
    monitor: Monitor = Monitor.model_construct()
    patience: Count | None = None
    """Stop after this many evaluations without a better `monitor`."""
    keep: Literal["best", "last"] | None = None
    """Which weights to keep. Default: `best` where there is a validation split."""
    stages: dict[Text, Raw] | None = None
    """Named stages in order, each laid over these settings."""

    @property
    def main_update(self) -> str | None:
        """The first of `updates` that runs in every step, which does what a step does only once."""
        return next((name for name, own in (self.updates or {}).items() if own.every == 1), None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise OptionError("`epochs` and `steps` both set the length", "steps", "remove one")
        if self.updates and self.main_update is None:
            advice = "remove `every` from the most frequent one"
            raise OptionError("one of the `updates` must run in every step", "updates", advice)
        return self


class StageOptions(TrainOptions):
    """One stage. It starts from the weights kept so far, with a fresh optimizer."""

    loss: Raw | None = None
    """In place of the recipe's."""
    penalty: Raw | None = None
    """In place of the recipe's."""
    metrics: Raw | None = None
    """Laid over the recipe's."""
    data: Raw | None = None
    """Other sources: `train`, `valid`, `test` or `split`. The fields keep their scaling."""

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.stages:
            raise OptionError("stages do not nest", "stages", "list them all under `train.stages`")
        return self


def selected(
    options: Options, key: str, select: Callable[[str], Iterable[str]], report: Report
) -> list[str]:
    """Return the paths that `select` finds for the selectors under `key`, and report its errors."""
    paths: list[str] = []
    for index, selector in enumerate(getattr(options, key)):
        with report.catching(options.span(key, index)):
            paths += select(selector)
    return paths
