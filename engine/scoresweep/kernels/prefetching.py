"""Asking the processor for a cache line before it is needed."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

ROWS_AHEAD = 256  # of a column that is read in order, between accesses to elsewhere

# Its annotations keep the typing context among the arguments, which kernels do not pass.
_intrinsic: Any = intrinsic


@_intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Fetch `array.flat[index]` of a contiguous array. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        for_reading, kept_close, is_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], shape)
        builder.call(hint, [address, for_reading, kept_close, is_data])

    return types.void(array, types.uint64), generate
