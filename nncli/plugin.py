"""The plug-in interface: all that a layer imports, whether built in or not.

These names are stable, wherever the code behind them moves. docs/plugins.md describes them.
"""

from nncli.diagnostics import NncliError
from nncli.ir import composites, noise, ops
from nncli.ir.control_flow.loop_builder import LoopBuilder, LoopResults
from nncli.ir.graph import Value
from nncli.ir.types import Array, Shape, ShapeError, show
from nncli.model.core.scope import Scope
from nncli.model.estimators.estimator import FitProblem, FitTask, Solution
from nncli.model.estimators.statistics import Moments, Sample, Statistics
from nncli.model.initialisers import Init, Normal, XavierUniform, by_fan_in
from nncli.model.layer_types import layer_ops
from nncli.model.layer_types.base import ActivatedLayer, Layer, RaggedLayer, layer
from nncli.model.layer_types.fitted import FitTarget, FittedLayer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import (
    Bool,
    Count,
    Expr,
    Float,
    Int,
    Natural,
    NonNegative,
    Number,
    OneOrMany,
    OptionError,
    Positive,
    Share,
    Text,
)
from nncli.unknown import Unknown

__all__ = [
    "ActivatedLayer",
    "Array",
    "Bool",
    "Count",
    "Expr",
    "FitProblem",
    "FitTarget",
    "FitTask",
    "FittedLayer",
    "Float",
    "Init",
    "Int",
    "Layer",
    "LoopBuilder",
    "LoopResults",
    "ModuleNode",
    "Moments",
    "Natural",
    "NncliError",
    "NonNegative",
    "Normal",
    "Number",
    "OneOrMany",
    "OptionError",
    "Positive",
    "RaggedLayer",
    "Sample",
    "Scope",
    "Shape",
    "ShapeError",
    "Share",
    "Solution",
    "Statistics",
    "Text",
    "Unknown",
    "Value",
    "XavierUniform",
    "by_fan_in",
    "composites",
    "layer",
    "layer_ops",
    "noise",
    "ops",
    "show",
]
