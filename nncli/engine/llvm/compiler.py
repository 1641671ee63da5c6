"""This module traces a kernel's source into LLVM assembly, and compiles that to an object file."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from nncli.engine.llvm import (
    blocked,
    control_flow,
    copies,
    dispatch,
    matvec,
    microkernel,
    nontemporal,
    winograd,
)
from nncli.engine.llvm.attention import Matrix, attend, attend_backward
from nncli.engine.llvm.builder import BUILDER, FunctionBuilder, emit
from nncli.engine.llvm.cached_attention import attend_in_blocks, attend_singly
from nncli.engine.llvm.host import host, jit_error
from nncli.engine.llvm.memory import MemRef
from nncli.engine.llvm.scalar_functions import FUNCTIONS
from nncli.engine.llvm.vector import Vector, cast
from nncli.ir.types import using

_LIBRARY = blocked, control_flow, copies, dispatch, matvec, microkernel, nontemporal, winograd
# A kernel's source may use these globals, and `signature` and `share`.
_NAMES = {name: x for module in _LIBRARY for name, x in vars(module).items() if name[0] != "_"}
_NAMES |= {**FUNCTIONS, "inf": math.inf, "nan": math.nan}
_NAMES |= {"Matrix": Matrix, "attend": attend, "attend_backward": attend_backward}
_NAMES |= {"attend_singly": attend_singly, "attend_in_blocks": attend_in_blocks}


def target_machine() -> Any:
    """Return a new LLVM target machine for this processor."""
    if error := jit_error():
        raise error
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(host().name, host().features, opt=2, jit=True)


_machine = functools.cache(target_machine)


def object_code(source: str, name: str) -> bytes:
    """Compile a kernel to an object file that defines one function, called `name`.

    Its signature is `int64 name(int64 *arguments, int64 part, int64 parts)`. The arguments are the
    number of rows, and then each array's address. The call does part number `part` of the work, and
    returns how many kernels its chain should advance.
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
    """Trace the kernel's source, whose `@signature(*dtypes)` decorator runs the function."""

    def signature(*dtypes: str) -> Callable[[Callable[..., Any]], None]:
        def trace(kernel: Callable[..., Any]) -> None:
            arguments = MemRef("int64", "%arguments")
            arrays = [
                MemRef(dtype, emit(f"inttoptr {arguments[index].typed} to ptr"))
                for index, dtype in enumerate(dtypes, 1)
            ]
            jump = kernel(arguments[0], *arrays)
            builder.lines.append(f"ret {cast(1 if jump is None else jump, 'int64').typed}")

        return trace

    share = dispatch.ThreadShare(Vector("int64", 1, "%part"), Vector("int64", 1, "%parts"))
    with using(BUILDER, builder := FunctionBuilder()):
        exec(source, {**_NAMES, "signature": signature, "share": share})
    head = f"define i64 @{name}(ptr %arguments, i64 %part, i64 %parts) nounwind {{"
    return "\n".join([*sorted(builder.declarations), head, *builder.allocas, *builder.lines, "}"])
