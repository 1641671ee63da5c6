"""This package declares and reads options, with `Options`, the value types and `check`."""

from nncli.recipe.options.base import Options as Options
from nncli.recipe.options.base import Tagged as Tagged
from nncli.recipe.options.base import check as check
from nncli.recipe.options.core_schemas import OneOrMany as OneOrMany
from nncli.recipe.options.scalars import Bool as Bool
from nncli.recipe.options.scalars import Count as Count
from nncli.recipe.options.scalars import Expr as Expr
from nncli.recipe.options.scalars import FilePath as FilePath
from nncli.recipe.options.scalars import Float as Float
from nncli.recipe.options.scalars import Int as Int
from nncli.recipe.options.scalars import ModelSource as ModelSource
from nncli.recipe.options.scalars import Natural as Natural
from nncli.recipe.options.scalars import NonNegative as NonNegative
from nncli.recipe.options.scalars import Number as Number
from nncli.recipe.options.scalars import Positive as Positive
from nncli.recipe.options.scalars import Raw as Raw
from nncli.recipe.options.scalars import Share as Share
from nncli.recipe.options.scalars import Text as Text
from nncli.recipe.options.validators import OptionError as OptionError
from nncli.recipe.options.validators import check_keys as check_keys
