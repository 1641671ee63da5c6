"""Whom to tell that a kernel is being compiled, which is the slow way to get one."""

from collections.abc import Callable
from contextvars import ContextVar

ON_COMPILE: ContextVar[Callable[[], None]] = ContextVar("on_compile", default=lambda: None)
