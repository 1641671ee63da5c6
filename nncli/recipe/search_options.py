"""This module declares the options of a recipe's `search` section."""

from __future__ import annotations

from typing import Self

from pydantic import model_validator

from nncli.recipe.options import Bool, Count, Float, OptionError, Options, Positive, Raw, Text
from nncli.recipe.substitution import Names


class Range(Options):
    """The numbers from `low` to `high`. If both are written as whole numbers, so are all."""

    low: Float
    high: Float
    log: Bool = False
    """Whether to sample evenly on a log scale, as suits a learning rate."""
    step: Positive | None = None
    """The distance between values, from `low` on."""

    def is_whole(self, names: Names) -> bool:
        written = (self._item.given(key) for key in ("low", "high", "step"))
        return all(type(names.resolve(each).value) is int for each in written if each)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise OptionError("`low` is above `high`", "low", "swap them")
        if self.log and self.low <= 0:
            raise OptionError(
                "a log scale needs a `low` above 0", "low", "raise it, or remove `log`"
            )
        if self.log and self.step:
            raise OptionError("`step` can't go with `log`", "step", "remove one of them")
        return self


class SearchOptions(Options):
    """The settings that `nncli search` tries. `nncli train` ignores them."""

    space: dict[Text, Range | tuple[Raw, ...]]
    """Any path that `--set` takes, to a list of choices or a range."""
    trials: Count | None = None
    """How many trials to run. The first is the recipe as it is written."""
    seconds: Positive | None = None
    """The time for the whole search."""
    ensemble: Bool = True
    """Whether to average the trials that do best together, in place of keeping the best one."""
    prune: Bool = True
    """Whether to end a trial early that does worse than most earlier ones."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.trials is None and self.seconds is None:
            advice = "add `trials: 40`, `seconds: 300`, or both"
            raise OptionError("the search has no end", "space", advice)
        if not self.space:
            advice = "add a path and its choices, as in `train.batch: [32, 128]`"
            raise OptionError("`space` is empty", "space", advice)
        for path, values in self.space.items():
            if values == ():
                raise OptionError(f"`{path}` has no choices", ("space", path), "list at least one")
            if "=" in path or path.partition(".")[0].strip() in ("search", "parallel"):
                message = f"`{path}` is not a setting of the model or its training"
                raise OptionError(message, ("space", path), "remove it")
        return self
