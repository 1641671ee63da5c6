"""A kernel's source to an object file."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from nncli.engine.llvm import (
    control_flow,
    copies,
    dispatch,
    microkernel,
    nontemporal,
    parallel_for,
    sparse_microkernel,
)
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import Memory
from nncli.engine.llvm.scalar_functions import FUNCTIONS
from nncli.engine.llvm.vector import BODY, Body, Lanes, cast, emit
from nncli.ir.types import using

_GENERATORS: list[Any] = [
    control_flow.Axis,
    control_flow.Fold,
    control_flow.count,
    control_flow.sweep,
]
_GENERATORS += [copies.copy, copies.fill, copies.fold, copies.look_up, copies.transpose]
_GENERATORS += [
    parallel_for.attend,
    sparse_microkernel.multiply_sparse,
    nontemporal.stream,
    nontemporal.streaming_sweep,
]
_GENERATORS += [dispatch.follow, dispatch.next_step, microkernel.Tiling, microkernel.multiply]
_NAMES = {each.__name__: each for each in _GENERATORS} | FUNCTIONS
_NAMES |= {"inf": math.inf, "nan": math.nan}


def target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(host().name, host().features, opt=2, jit=True)


_machine = functools.cache(target_machine)


def object_code(source: str, name: str) -> bytes:
    """It defines `int64 name(int64 *arguments, int64 part, int64 parts)`.

    The arguments are the rows, and then an address for each array.
    """
    module = binding.parse_assembly(_assembly(source, name))
    module.triple, module.data_layout = binding.get_process_triple(), str(_machine().target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(_machine(), binding.PipelineTuningOptions()))
    return bytes(_machine().emit_object(module))


def _assembly(source: str, name: str) -> str:
    def taking(*dtypes: str) -> Callable[[Callable[..., Any]], None]:
        def trace(kernel: Callable[..., Any]) -> None:
            arguments = Memory("int64", "%arguments")
            arrays = [
                Memory(dtype, emit(f"inttoptr {arguments[place].typed} to ptr"))
                for place, dtype in enumerate(dtypes, 1)
            ]
            move = kernel(arguments[0], *arrays)
            body.lines.append(f"ret {cast(1 if move is None else move, 'int64').typed}")

        return trace

    share = parallel_for.Share(Lanes("int64", 1, "%part"), Lanes("int64", 1, "%parts"))
    with using(BODY, body := Body()):
        exec(source, {**_NAMES, "taking": taking, "share": share})
    head = f"define i64 @{name}(ptr %arguments, i64 %part, i64 %parts) nounwind {{"
    return "\n".join([*sorted(body.declarations), head, *body.cells, *body.lines, "}"])
