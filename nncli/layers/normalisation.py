"""This module defines the layers that normalise, then scale and shift each channel (last axis)."""

from typing import Annotated

import numpy as np

from nncli import plugin as nn
from nncli.plugin import NncliError, Scope, ShapeError, Value, layer, layer_ops, ops


class _Norm(nn.ActivatedLayer):
    """A `_Norm` has a learned scale for each channel."""

    init: nn.Init = 1
    """How the weight starts."""

    def weight(self, scope: Scope, x: Value) -> Value:
        if not x.shape:
            raise ShapeError("a scalar has no channels to normalise", help="reshape it to [1]")
        return scope.param("weight", x.shape[-1:], self.init)


class _CentredNorm(_Norm):
    """A `_CentredNorm` also subtracts the mean, and has a learned offset."""

    eps: nn.NonNegative = 1e-5
    """Added to the variance."""

    def affine(self, scope: Scope, x: Value) -> tuple[Value, Value]:
        return self.weight(scope, x), scope.param("bias", x.shape[-1:], 0)

    def standardised(self, x: Value, axes: int | list[int]) -> Value:
        centred = x - ops.mean(x, axes, keepdims=True)
        return centred * (1 / ops.sqrt(ops.mean(centred**2, axes, keepdims=True) + self.eps))


@layer("layer_norm")
class LayerNorm(_CentredNorm):
    """Normalises along the last axis, as `torch.nn.LayerNorm`."""

    def build(self, scope: Scope, x: Value) -> Value:
        weight, bias = self.affine(scope, x)
        return self.standardised(x, -1) * weight + bias


@layer("rms_norm")
class RmsNorm(_Norm):
    """Divides by the root mean square along the last axis, as `torch.nn.RMSNorm`."""

    eps: nn.NonNegative | None = None
    """Added to the mean square. Default: the dtype's machine epsilon."""

    def build(self, scope: Scope, x: Value) -> Value:
        weight = self.weight(scope, x)
        eps = float(np.finfo(weight.type.dtype).eps) if self.eps is None else self.eps
        return x * (1 / ops.sqrt(ops.mean(x**2, -1, keepdims=True) + eps)) * weight


@layer("group_norm")
class GroupNorm(_CentredNorm):
    """Normalises each group of channels over the whole row, as `torch.nn.GroupNorm`."""

    groups: nn.Count
    """How many groups the channels form."""

    def build(self, scope: Scope, x: Value) -> Value:
        weight, bias = self.affine(scope, x)
        if x.shape[-1] % self.groups != 0:
            message = f"`groups` must divide the {x.shape[-1]} channels"
            raise NncliError(message, self.span("groups"), help="choose a divisor")
        grouped = ops.reshape(x, [-1, self.groups, x.shape[-1] // self.groups])
        return ops.reshape(self.standardised(grouped, [0, 2]), x.shape) * weight + bias


@layer("batch_norm")
class BatchNorm(_CentredNorm):
    """Normalises each channel over the batch, as `torch.nn.BatchNorm1d` or `BatchNorm2d`.

    In evaluation, when frozen, and when a channel has only one value, it uses its running
    statistics and leaves them as they are.
    """

    momentum: Annotated[float, nn.Number(at_least=0, at_most=1)] = 0.1
    """The share of a batch in the running statistics."""

    def build(self, scope: Scope, x: Value) -> Value:
        weight, bias = self.affine(scope, x)
        mean = scope.buffer("running_mean", x.shape[-1:], 0)
        variance = scope.buffer("running_var", x.shape[-1:], 1)
        scope.buffer("num_batches_tracked", (), 0, counter=True)
        if scope.training and not scope.is_frozen():
            if scope.enclosure:
                raise NncliError(
                    f"`{scope.path}` needs a whole batch, which a {scope.enclosure} lacks",
                    help="use `layer_norm`, or `freeze` it",
                )
            centred, variance = self._by_batch(scope, ops.for_each_row(ops.real(x)), mean, variance)
        else:
            centred = x - mean
        return centred * (weight / ops.sqrt(variance + self.eps)) + bias

    def _by_batch(
        self, scope: Scope, x: Value, running_mean: Value, running_variance: Value
    ) -> tuple[Value, Value]:
        """Return `x` centred and the batch's variance, and update the running statistics."""
        count = layer_ops.batch_count(x)
        several = count > 1
        mean = ops.where(several, layer_ops.batch_sum(x) / count, running_mean)
        centred = x - mean
        variance = ops.where(several, layer_ops.batch_sum(centred**2) / count, running_variance)

        share = ops.real(several) * self.momentum
        unbiased = variance * (count / ops.maximum(count - 1, 1))
        scope.update("running_mean", lambda old: old + share * (mean - old), if_used=centred)
        scope.update("running_var", lambda old: old + share * (unbiased - old), if_used=centred)
        scope.update("num_batches_tracked", lambda old: old + several, if_used=centred)
        return centred, variance
