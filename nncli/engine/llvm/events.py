"""This module has the callback that runs whenever a kernel is compiled, and not found cached.

The command line uses it to show progress. Importing this module does not import LLVM.
"""

from collections.abc import Callable
from contextvars import ContextVar

ON_COMPILE: ContextVar[Callable[[], None]] = ContextVar("on_compile", default=lambda: None)
