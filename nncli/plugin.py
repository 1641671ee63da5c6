"""All that a plug-in layer imports. These names stay, wherever the code behind them moves."""

from nncli import layers  # noqa: F401 (built-in names are taken first)
from nncli.diagnostics import NncliError
from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.types import ShapeError
from nncli.model.core.scope import Scope
from nncli.model.estimators.statistics import Moments
from nncli.model.initialisers import Init, by_fan_in
from nncli.model.layer_types.fitted import FittedLayer
from nncli.model.layer_types.registry import ActivatedLayer, Layer, layer
from nncli.recipe.options import Bool, Count, Float, Int, Positive, Share, Text

__all__ = [
    "ActivatedLayer",
    "Bool",
    "Count",
    "FittedLayer",
    "Float",
    "Init",
    "Int",
    "Layer",
    "Moments",
    "NncliError",
    "Positive",
    "Scope",
    "ShapeError",
    "Share",
    "Text",
    "Value",
    "by_fan_in",
    "composites",
    "layer",
    "ops",
]
