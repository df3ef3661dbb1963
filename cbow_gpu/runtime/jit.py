"""Numba compilation decorators and the prefetch intrinsic."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from cbow_gpu.runtime.jit_cache import DiskCache

# `_nrt=False` disables reference counting, so passing an array has no overhead, and compiled code cannot allocate.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
with suppress(AttributeError):
    if not hasattr(numba.core.cpu.CPUTargetOptions, "_nrt"):  # the option is private, and an unknown one is an error
        del _OPTIONS["_nrt"]


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on its first call from Python, with extra Numba `options`, and cache the code on disk."""
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with suppress(Exception):  # no cache directory is writable, or Numba's private API has changed
        dispatcher._cache = DiskCache(function, dispatcher._cache)
    return dispatcher


def jit_sums(function: Callable[..., Any]) -> Any:
    """Compile `function` as `jit` does, allowing floating-point reassociation so that sums are vectorised."""
    return jit(function, fastmath={"reassoc", "contract"})


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` for inlining into other compiled code. It cannot be called from Python."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def emit_prefetch(builder: Any, pointer: Any, for_writing: bool = True) -> None:
    """Use `builder` to emit a prefetch of the cache line at the LLVM `pointer`.

    If `for_writing` is true, the prefetch evicts other cores' copies of the line.
    """
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), int32(int(for_writing)), int32(3), int32(1)])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` of a 1-D array for reading. An out-of-range `index` is safe."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        emit_prefetch(builder, pointer, for_writing=False)

    return numba.types.none(array, index), emit_code
