"""NumPy's operations on one row, as graph builders. They check shapes and settle dtypes."""

from nncli.ir.ops.arithmetic import *  # noqa: F403
from nncli.ir.ops.arranging import *  # noqa: F403
from nncli.ir.ops.reducing import *  # noqa: F403
from nncli.ir.ops.subscripts import *  # noqa: F403
