"""This module is the plug-in interface: all that a layer imports, whether built in or not.

These names are stable, wherever the code behind them moves. docs/plugins.md describes them.
"""

from nncli.diagnostics import NncliError as NncliError
from nncli.ir import composites as composites
from nncli.ir import noise as noise
from nncli.ir import ops as ops
from nncli.ir.control_flow.loop_builder import LoopBuilder as LoopBuilder
from nncli.ir.control_flow.loop_builder import LoopResults as LoopResults
from nncli.ir.graph import Value as Value
from nncli.ir.types import Array as Array
from nncli.ir.types import Shape as Shape
from nncli.ir.types import ShapeError as ShapeError
from nncli.ir.types import show as show
from nncli.model.core.scope import Scope as Scope
from nncli.model.estimators import FitProblem as FitProblem
from nncli.model.estimators import FitTask as FitTask
from nncli.model.estimators import Moments as Moments
from nncli.model.estimators import Sample as Sample
from nncli.model.estimators import Solution as Solution
from nncli.model.estimators import Statistics as Statistics
from nncli.model.initialisers import Init as Init
from nncli.model.initialisers import Normal as Normal
from nncli.model.initialisers import XavierUniform as XavierUniform
from nncli.model.initialisers import by_fan_in as by_fan_in
from nncli.model.layer_types import layer_ops as layer_ops
from nncli.model.layer_types.base import ActivatedLayer as ActivatedLayer
from nncli.model.layer_types.base import Layer as Layer
from nncli.model.layer_types.base import RaggedLayer as RaggedLayer
from nncli.model.layer_types.base import layer as layer
from nncli.model.layer_types.fitted import FitTarget as FitTarget
from nncli.model.layer_types.fitted import FittedLayer as FittedLayer
from nncli.model.modules import ModuleNode as ModuleNode
from nncli.recipe.options import Bool as Bool
from nncli.recipe.options import Count as Count
from nncli.recipe.options import Expr as Expr
from nncli.recipe.options import Float as Float
from nncli.recipe.options import Int as Int
from nncli.recipe.options import Natural as Natural
from nncli.recipe.options import NonNegative as NonNegative
from nncli.recipe.options import Number as Number
from nncli.recipe.options import OneOrMany as OneOrMany
from nncli.recipe.options import OptionError as OptionError
from nncli.recipe.options import Options as Options
from nncli.recipe.options import Positive as Positive
from nncli.recipe.options import Share as Share
from nncli.recipe.options import Text as Text
from nncli.unknown import Unknown as Unknown

# `X as X` exports a name to type checkers, and `__all__` shows it to `help`.
__all__ = [name for name in dir() if not name.startswith("_")]
