"""The ONNX rule of each IR primitive. Export refuses a node that has any other primitive."""

import numpy as np

from nncli.export.onnx import arithmetic, control, movement, products
from nncli.export.onnx.arithmetic import composite, direct
from nncli.export.onnx.writer import Rule
from nncli.ir.control_flow import loop, when
from nncli.ir.graph import Primitive
from nncli.ir.primitives import (
    call,
    constant,
    contract,
    convolution,
    elementwise,
    indexing,
    random,
    reductions,
    transcendental,
    views,
    windows,
)

_IDENTITIES: list[type[Primitive]] = [elementwise.Copy, elementwise.Alias, reductions.AcrossShards]
_IDENTITIES += [elementwise.StopGradient, elementwise.StopTrainingGradient]

RULES: dict[type[Primitive], Rule] = {
    **dict.fromkeys(_IDENTITIES, lambda write, op, x: x),
    constant.Constant: lambda write, op: op.array[None],
    call.Call: lambda write, op, *inputs: write.translate(op.body, inputs),
    elementwise.Add: direct("Add"),
    elementwise.Subtract: direct("Sub"),
    elementwise.Multiply: direct("Mul"),
    elementwise.Divide: direct("Div"),
    elementwise.FloorDivide: arithmetic.floor_divide,
    elementwise.Remainder: arithmetic.remainder,
    transcendental.Power: direct("Pow"),
    elementwise.Abs: direct("Abs"),
    elementwise.Maximum: direct("Max"),
    elementwise.Relu: arithmetic.relu,
    elementwise.Less: direct("Less"),
    elementwise.LessEqual: direct("LessOrEqual"),
    elementwise.Equal: direct("Equal"),
    elementwise.LogicalAnd: direct("And"),
    elementwise.LogicalOr: direct("Or"),
    elementwise.LogicalNot: direct("Not"),
    elementwise.Where: arithmetic.where,
    elementwise.Mask: composite(arithmetic.mask),
    elementwise.Cast: lambda write, op, x: write.cast(x, op.dtype),
    transcendental.Sqrt: direct("Sqrt"),
    transcendental.Exp: direct("Exp"),
    transcendental.Log: direct("Log"),
    transcendental.Log1p: composite(arithmetic.log1p),
    transcendental.Sin: direct("Sin"),
    transcendental.Cos: direct("Cos"),
    transcendental.Tanh: direct("Tanh"),
    transcendental.Sigmoid: composite(arithmetic.sigmoid),
    transcendental.Softplus: composite(arithmetic.softplus),
    transcendental.Erf: arithmetic.erf,
    random.DeriveKey: arithmetic.derive_key,
    random.DrawUniform: arithmetic.draw_uniform,
    reductions.Sum: arithmetic.reduce_sum,
    reductions.Max: arithmetic.reduce_max,
    reductions.FirstMax: arithmetic.reduce_max,
    reductions.ArgMax: arithmetic.argmax,
    reductions.CumSum: lambda write, op, x: write("CumSum", x, np.array(op.axis)),
    views.Reshape: lambda write, op, x: write.reshaped(x, op.shape),
    views.Transpose: lambda write, op, x: write.transposed(x, op.order),
    views.Broadcast: lambda write, op, x: write.expanded(x, op.shape, op.batched),
    views.Slice: movement.slice_axis,
    views.Pad: movement.pad,
    views.Concat: movement.concat,
    windows.Windows: movement.windows,
    windows.OverlapAdd: movement.overlap_add,
    indexing.CheckIndex: movement.check_index,
    indexing.Gather: movement.gather,
    indexing.ScatterAdd: movement.scatter_add,
    contract.Contract: products.contract,
    convolution.Conv: products.conv,
    convolution.ConvTranspose: products.conv_transpose,
    convolution.ConvFilterGrad: products.conv_filter_grad,
    loop.Loop: control.loop,
    when.When: control.when,
}
