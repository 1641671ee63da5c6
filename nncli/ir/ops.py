"""This module gathers the NumPy-like functions that build graphs, such as `add` and `matmul`.

Each function works on one row, checks shapes and promotes dtypes. It is defined beside its
primitive in `primitives/`, and only re-exported here. Plug-ins rely on these names.
"""

# The imports are the exports, grouped by kind.
# ruff: noqa: F401, I001
# mypy: implicit-reexport

# Values and dtypes
from nncli.ir.primitives.constant import constant, number_in
from nncli.ir.primitives.elementwise import cast, real, stop_gradient, truth, unify, widen
from nncli.ir.primitives.views import arange, broadcast, for_each_row, full

# Arithmetic and products
from nncli.ir.primitives.elementwise import add, divide, floor_divide, multiply, remainder, subtract
from nncli.ir.primitives.elementwise import floor, rint
from nncli.ir.primitives.transcendental import cos, erf, exp, log, log1p, power, sin, sqrt
from nncli.ir.primitives.transcendental import sigmoid, softplus, tanh
from nncli.ir.primitives.contract import linear, matmul

# Comparison and selection
from nncli.ir.primitives.elementwise import equal, less, less_equal
from nncli.ir.primitives.elementwise import logical_and, logical_not, logical_or
from nncli.ir.primitives.elementwise import absolute, mask, maximum, minimum, relu, where

# Rearranging and indexing
from nncli.ir.primitives.views import expand_dims, flip, reshape, squeeze, transpose
from nncli.ir.primitives.views import concat, pad, slice_axis, stack
from nncli.ir.primitives.windows import windows
from nncli.ir.primitives.indexing import Subscript, as_index, lookup, matches, subscript
from nncli.ir.primitives.sorting import argsort, sort, top_k

# Reductions
from nncli.ir.primitives.reductions import Axes, argmax, cumsum, mean, reduce_max, reduce_sum
from nncli.ir.primitives.reductions import axes_of, shard_sum, shard_total, sum_rows

# Helpers for shapes and for defining operations
from nncli.ir.types import broadcast_shapes, is_one, negative_axis, show
from nncli.ir.primitives.elementwise import aligned, binary, unaliased, unary
from nncli.ir.primitives.contract import sums_rows
