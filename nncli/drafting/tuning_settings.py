"""This module sets the numbers of a draft for a pretrained model, from its rows and its cost."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nncli.drafting.tuning_profile import TuningProfile
from nncli.engine.cost_model import Work, time_estimator
from nncli.engine.threads import thread_limit
from nncli.inference.predictor import Predictor
from nncli.inference.sampling import RowSubset, sampled_indices
from nncli.ir.graph import Graph
from nncli.runtime.runner import token_share
from nncli.training.plan import Plan
from nncli.training.run_writer import saved_model

SPREAD = 10
"""The root mean square distance of the scaled embeddings from their mean."""
FOLDS = 5
BATCH = 32
_FEWEST_TO_TUNE = 1000
_MOST_TUNING_SECONDS = 3600  # of one core, by the cost model
_SECONDS_TO_MEASURE = 1
_TOKENS_PER_BATCH = 1024


@dataclass(frozen=True)
class HeadSettings:
    """`HeadSettings` holds the numbers for a head on an encoder. The defaults suit a first try."""

    scale: float = 1
    """The factor that gives the embeddings their `SPREAD`."""
    weight_decay: float = 0
    epochs: int = 0
    """The epochs of fine-tuning, or 0 if the encoder stays frozen."""
    lr: float = 0
    warmup: int = 0
    valid: float = 0
    test: float = 0
    reason: str = ""
    """A sentence on why the encoder is fine-tuned or not."""

    @classmethod
    def of(cls, profile: TuningProfile, plan: Plan, has_test_file: bool) -> HeadSettings:
        """Measure the encoder of `plan`, a first try whose last nodes are the scaling and head."""
        encoder, *_, scaled, _ = (node.value for node in plan.model.root.nodes)
        assert encoder and scaled and profile.target
        train, rows = plan.stages[0].splits["train"], profile.rows
        work = Work(Graph.of([scaled]), BATCH, 1, token_share([scaled], train))
        seconds = time_estimator(work)(BATCH) / BATCH
        count = min(max(round(_SECONDS_TO_MEASURE / seconds), 16), 256)
        sample = RowSubset(train, *sampled_indices([(None, train)], count))
        with thread_limit():
            (vectors,) = Predictor(saved_model(plan).uncompiled()).compute((scaled,), sample)
        spread = math.sqrt(np.var(vectors, axis=0, ddof=1).sum())
        scale = SPREAD / spread if spread > 0 else 1

        def weight_decay(share: float) -> float:
            return SPREAD**2 / (_prior_variance(profile) * rows * share)

        epoch = 3 * seconds * rows  # the backward pass takes twice as long as the forward one
        epochs = min(max(round(40_000 / rows), 2), 5, int(_MOST_TUNING_SECONDS / epoch))
        if reason := _why_frozen(profile, epochs, epoch):
            return cls(scale, weight_decay(1 - 1 / FOLDS), reason=reason)
        valid = _held_out(0.04, 2000, rows)
        test = 0 if has_test_file else _held_out(0.1, 5000, rows)
        share = 1 - valid - test
        return cls(
            scale,
            weight_decay(share),
            epochs,
            lr=1e-4 * min(1, 384 / encoder.shape[-1]) ** 1.5,  # BERT-base gets its usual 3.5e-5
            warmup=round(0.1 * epochs * rows * share / BATCH),
            valid=valid,
            test=test,
            reason=f"Fine-tuning takes roughly {_minutes(epochs * epoch * share)} of one core.",
        )


def _held_out(share: float, most: int, rows: int) -> float:
    """Return a split's share, raised to give 200 rows if a fifth does, or lowered to `most`."""
    return min(max(share, 200 / rows), 0.2, most / rows)


def _prior_variance(profile: TuningProfile) -> float:
    """Return scikit-learn's `C` for embeddings of spread 1. That of ridge regression is 1 / 2."""
    assert profile.target
    if not profile.target.has_classes:
        return 0.5
    if profile.target.separator:  # the loss is a mean over the labels, where `C` weighs their sum
        return 30 * len(profile.target.class_sizes)
    return 30 if len(profile.target.class_sizes) > 2 else 10


def _why_frozen(profile: TuningProfile, epochs: int, seconds_per_epoch: float) -> str | None:
    if profile.form == "pictures":
        return "The encoder stays frozen, so it sees each picture only once."
    if profile.rows < _FEWEST_TO_TUNE:
        return f"The encoder stays frozen, as there are under {_FEWEST_TO_TUNE:,} rows."
    if epochs < 2:
        cost = _minutes(seconds_per_epoch)
        return f"The encoder stays frozen, as an epoch would take roughly {cost} of one core."
    return None


def _minutes(seconds: float) -> str:
    return f"{max(1, round(seconds / 60)):,} min"


@dataclass(frozen=True)
class LoraSettings:
    """`LoraSettings` holds the numbers for tuning a language model."""

    epochs: int = 1
    batch: int = 1
    warmup: int = 0

    @classmethod
    def of(cls, plan: Plan) -> LoraSettings:
        """Size the training by the examples of `plan`, a first try."""
        (field,), examples = plan.model.fields.values(), len(plan.stages[0].splits["train"])
        assert field.value
        epochs = 3 if examples < 200 else 2 if examples < 2000 else 1
        batch = min(max(_TOKENS_PER_BATCH // field.value.shape[0], 1), 4 if examples < 1000 else 8)
        return cls(epochs, batch, round(0.05 * epochs * examples / batch))
