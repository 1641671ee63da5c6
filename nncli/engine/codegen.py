"""This module generates the Python source that runs a list of steps.

The source makes all its array views once, so a run allocates nothing and looks nothing up. Only
the views of packed tokens are made as it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nncli.engine.layout import Buffer, Extent, Layout
from nncli.engine.steps import Argument, LoopCounter, Pointer, Step
from nncli.ir.types import Array, Origin, Packing, Shape


def _view(memory: Array, dtype: str, offset: int, shape: Shape, strides: Shape) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    size = np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, memory, offset * size, [stride * size for stride in strides])


def _address(memory: Array, offset: int) -> int:
    return memory.ctypes.data + offset


def _counter(depth: int) -> Array:
    """Return a loop's step counter. `depth` only makes the source differ for each loop level."""
    return np.zeros(1, np.int64)


RUNTIME_FUNCTIONS = {"view": _view, "address": _address, "counter": _counter}


class PythonModule:
    """A `PythonModule` is the source `text` of a module that defines `run()`.

    The module expects the globals `inputs`, `outputs`, `rows` and `clock`. Its views are globals
    too, because Python takes quadratic time to compile a closure over many variables.
    """

    def __init__(self, steps: Sequence[Step], offsets: Mapping[Buffer, int], timed: bool) -> None:
        self.functions: dict[Callable[..., Any] | str, str] = {}
        """The name of each function or kernel that the text calls."""
        self._offsets = offsets
        self._variables: dict[str, str] = {}
        self.origins = [step.origin for step in steps]
        self._depth = 0
        calls = ["clock(None)"] if timed else []
        for index, step in enumerate(steps):
            indent = "    " * self._depth
            calls += [indent + line for line in self._lines(step)]
            if timed:
                calls.append("    " * self._depth + f"clock(origins[{index}])")
        variables = [f"{name} = {code}" for code, name in self._variables.items()]
        body = [f"    {line}" for line in calls or ["pass"]]
        self.text = "\n".join([*variables, "", "def run():", *body, ""])

    def _lines(self, step: Step) -> list[str]:
        """Return the source lines of one step, without indentation."""
        if step.role == "open":
            self._depth += 1
            counter = self._counter(self._depth - 1)
            head = f"for t{self._depth - 1} in {self._call(step)}:"
            return [head + _comment(step.origin), f"    {counter}[0] = t{self._depth - 1}"]
        if step.role == "close":
            self._depth -= 1
            if not step.arguments:
                return []
            return [f"if not {self._argument(step.arguments[0])}:", "    break"]
        if step.role == "pause":
            return [f"yield {self._argument(step.arguments[0])}"]
        if step.kernels:
            items = "".join(f"    {self._chain_item(each)}\n" for each in step.kernels)
            return [self._variable("k", f"chain(\n{items})") + "()"]
        return [self._call(step) + _comment(step.origin)]

    def _chain_item(self, step: Step) -> str:
        rows = f"{arena_name(step.rows)}.rows()" if isinstance(step.rows, Packing) else "rows"
        arguments = map(self._argument, step.arguments)
        call = ", ".join([self._name(step), str(step.parts), rows, *arguments])
        return f"[{call}],{_comment(step.origin)}"

    def _name(self, step: Step) -> str:
        """Return a unique name for the step's function."""
        if step.function not in self.functions:
            name = step.name
            if name in self.functions.values() or isinstance(step.function, str):
                name += f"_{len(self.functions)}"
            self.functions[step.function] = name
        return self.functions[step.function]

    def _call(self, step: Step) -> str:
        arguments = [self._argument(argument) for argument in step.arguments]
        if step.out:
            arguments.append(f"out={self._argument(step.out)}")
        return f"{self._name(step)}({', '.join(arguments)})"

    def _argument(self, argument: Argument) -> str:
        """Return the expression for an argument, defining a global for it if it needs one."""
        match argument:
            case "clock":
                return "clock"
            case Packing():
                return arena_name(argument)
            case Pointer(buffer, offset):
                offset *= buffer.type.itemsize
                if packing := buffer.type.packing:
                    address = f"{arena_name(packing)}.address({self._offsets[buffer]}, {offset})"
                    return self._variable("p", address)
                offset += self._offsets.get(buffer, 0)
                return self._variable("p", f"address({buffer.source or 'arena'}, {offset})")
            case LoopCounter(depth):
                return self._variable("p", f"address({self._counter(depth)}, 0)")
            case Layout():
                return self._view(argument)
        listed = f"[{', '.join(map(self._argument, argument))}]"
        return listed if _varies(argument) else self._variable("l", listed)

    def _view(self, layout: Layout) -> str:
        """Return the expression for a layout's array."""
        buffer, offset, moving = layout.buffer, layout.offset, layout.loop_strides
        if packing := buffer.type.packing:
            memory = f"{arena_name(packing)}.block({self._offsets[buffer]})"
        else:
            memory = buffer.source or "arena"
            offset += self._offsets.get(buffer, 0) // buffer.type.itemsize
        shape = ", ".join([*(str(each.steps) for each in moving), *map(_length, layout.extents)])
        steps = [*(each.stride for each in moving), *layout.strides]
        code = f"view({memory}, {buffer.type.dtype!r}, {offset}, [{shape}], {steps})"
        name = code if _varies(layout) else self._variable("v", code)
        slices = "".join(f"t{each.depth}, " for each in moving)
        return f"{name}[{slices}...]" if moving else name

    def _counter(self, depth: int) -> str:
        return self._variable("c", f"counter({depth})")

    def _variable(self, prefix: str, code: str) -> str:
        """Return the name of the global that holds the value of `code`."""
        return self._variables.setdefault(code, f"{prefix}{len(self._variables)}")


def arena_name(packing: Packing) -> str:
    """Return the name of the global that holds a packing's `TokenArena`."""
    return f"tokens{packing.number}"


def _length(extent: Extent) -> str:
    if isinstance(extent.per_row, Packing):
        return f"{arena_name(extent.per_row)}.count * {extent.count}"
    return str(extent)


def _varies(argument: Argument) -> bool:
    """Return whether an argument has packed arrays, which differ from run to run."""
    if isinstance(argument, Layout):
        kinds = argument.buffer.type.batched, *(extent.per_row for extent in argument.extents)
        return any(isinstance(kind, Packing) for kind in kinds)
    return isinstance(argument, tuple) and any(map(_varies, argument))


def _comment(origin: Origin) -> str:
    """Return a comment that names the step's recipe node."""
    # A path is the user's text: `ascii` keeps it from ending the comment.
    path, suffix = ascii(origin.path)[1:-1], ", backward" if origin.backward else ""
    return f"  # {path}{suffix}" if path else ""
