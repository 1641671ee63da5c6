"""Steps to straight-line Python. Views are made once, so a run allocates and looks up nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nncli.engine.layout import Buffer, Layout
from nncli.engine.steps import Argument, LoopStep, Pointer, Step, Timer
from nncli.ir.types import Array, Origin, Shape


def _view(memory: Array, dtype: str, offset: int, shape: Shape, strides: Shape) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    size = np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, memory, offset * size, [stride * size for stride in strides])


def _address(memory: Array, offset: int) -> int:
    return memory.ctypes.data + offset


def _counter(depth: int) -> Array:
    return np.zeros(1, np.int64)


HELPERS = {"view": _view, "address": _address, "counter": _counter}


class Source:
    """`text` is a module that defines `run()`, given `inputs`, `outputs`, `rows` and `clock`.

    Its views are globals, as Python takes quadratic time to compile a closure over many.
    """

    def __init__(self, steps: Sequence[Step], offsets: Mapping[Buffer, int], timed: bool) -> None:
        self.functions: dict[Callable[..., Any] | str, str] = {}
        """What the text calls, and by which name."""
        self._offsets = offsets
        self._variables: dict[str, str] = {}
        self.origins = [step.origin for step in steps]
        self._depth = 0
        calls = ["clock(None)"] * timed
        for place, step in enumerate(steps):
            indent = "    " * self._depth
            calls += [indent + line for line in self._lines(step)]
            calls += ["    " * self._depth + f"clock(origins[{place}])"] * timed
        variables = [f"{name} = {code}" for code, name in self._variables.items()]
        body = [f"    {line}" for line in calls or ["pass"]]
        self.text = "\n".join([*variables, "", "def run():", *body, ""])

    def _lines(self, step: Step) -> list[str]:
        if step.role == "open":
            self._depth += 1
            counter = self._counter(self._depth - 1)
            head = f"for t{self._depth - 1} in {self._call(step)}:"
            return [head + _comment(step.origin), f"    {counter}[0] = t{self._depth - 1}"]
        if step.role == "close":
            self._depth -= 1
            return [
                line
                for x in step.arguments
                for line in (f"if not {self._argument(x)}:", "    break")
            ]
        if step.role == "pause":
            return [f"yield {self._argument(step.arguments[0])}"]
        if step.links:
            lines = ["chain(rows,", *(f"    {self._link(each)}" for each in step.links), ")"]
            return [self._variable("k", "\n".join(lines)) + "()"]
        return [self._call(step) + _comment(step.origin)]

    def _link(self, step: Step) -> str:
        call = ", ".join([self._name(step), str(step.parts), *map(self._argument, step.arguments)])
        return f"[{call}],{_comment(step.origin)}"

    def _name(self, step: Step) -> str:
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
        match argument:
            case Timer():
                return "clock"
            case Pointer(buffer, offset):
                offset *= np.dtype(buffer.type.dtype).itemsize
                offset += self._offsets.get(buffer, 0)
                return self._variable("p", f"address({buffer.source or 'arena'}, {offset})")
            case LoopStep(depth):
                return self._variable("p", f"address({self._counter(depth)}, 0)")
            case Layout(buffer, extents, strides, offset, drift):
                dtype = buffer.type.dtype
                offset += self._offsets.get(buffer, 0) // np.dtype(dtype).itemsize
                shape = ", ".join(map(str, [*(each.steps for each in drift), *extents]))
                steps = [*(each.stride for each in drift), *strides]
                place = f"{buffer.source or 'arena'}, {dtype!r}, {offset}"
                name = self._variable("v", f"view({place}, [{shape}], {steps})")
                slices = "".join(f"t{each.depth}, " for each in drift)
                return f"{name}[{slices}...]" if drift else name
        return self._variable("l", f"[{', '.join(map(self._argument, argument))}]")

    def _counter(self, depth: int) -> str:
        return self._variable("c", f"counter({depth})")

    def _variable(self, prefix: str, code: str) -> str:
        return self._variables.setdefault(code, f"{prefix}{len(self._variables)}")


def _comment(origin: Origin) -> str:
    # A path is the user's text: `ascii` keeps it from ending the comment.
    return f"  # {ascii(origin.path)[1:-1]}{', backward' * origin.backward}" if origin.path else ""
