"""This module gathers the NumPy-like functions that build graphs, such as `add` and `matmul`.

Each function works on one row, checks shapes and promotes dtypes. It is defined beside its
primitive in `primitives/`, and only re-exported here. Plug-ins rely on these names.
"""

from nncli.ir.primitives.constant import *  # noqa: F403
from nncli.ir.primitives.contract import *  # noqa: F403
from nncli.ir.primitives.elementwise import *  # noqa: F403
from nncli.ir.primitives.indexing import *  # noqa: F403
from nncli.ir.primitives.reductions import *  # noqa: F403
from nncli.ir.primitives.transcendental import *  # noqa: F403
from nncli.ir.primitives.views import *  # noqa: F403
from nncli.ir.primitives.windows import *  # noqa: F403
