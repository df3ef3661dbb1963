"""A Numba type for a strip of a row, held in vector registers, so that a kernel can write `h + g * w`.

A row is divided into equal strips that each fit in the processor's registers: one strip at dim 100, and at dim 300
one with AVX-512 or three with AVX2. A `Width` encodes that division in its type, so it is a compile-time constant.
Rows are identified by their addresses, and `get_strip_offsets(width)` gives each strip's offset in bytes.
"""

import itertools
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

from cbow_gpu.runtime.jit import emit_prefetch, jit_inline


def _has_avx512() -> bool:
    """Return whether Numba compiles for AVX-512, given the host CPU, NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX."""
    if numba.config.CPU_FEATURES is not None:
        return "+avx512f" in numba.config.CPU_FEATURES
    try:
        return bool(numba.config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot detect the features of this CPU
        return False


LANES = 16 if _has_avx512() else 8  # floats in a vector: one register, or two of NEON's
REGISTER_COUNT = 32 if LANES == 16 else 16  # in vectors
MAX_STRIP = REGISTER_COUNT * 7 // 8  # vectors: the other registers hold temporaries
MAX_CHAINS = 4  # of a sum: about the latency of a multiply-add, in cycles
VECTOR_BYTES = 4 * LANES
CACHE_LINE = 64  # bytes

Width = tuple[tuple[tuple[()], ...], ...]  # an item for each strip, which has an item for each vector
ONE_VECTOR: Width = (((),),)

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("contract",)  # lets LLVM fuse a product with a sum


def compute_width(float_count: int) -> Width:
    """Return the width of a row of `float_count` floats, in as few equal strips as possible."""
    vector_count = -(-float_count // LANES)
    strip_count = -(-vector_count // MAX_STRIP)
    return (((),) * -(-vector_count // strip_count),) * strip_count


def truncate_width(width: Width, float_count: int) -> Width:
    """Return the prefix of `width` that holds `float_count` floats: whole strips, or a part of the first."""
    vector_count, strip = -(-float_count // LANES), width[0]
    return (strip[:vector_count],) * -(-vector_count // len(strip))


def allocate_rows(width: Width, row_count: int) -> np.ndarray:
    """Return a float32 matrix of zeros with `row_count` rows of `width`, each aligned to a cache line."""
    column_count = get_stride(width) // 4
    return allocate_aligned(row_count * column_count).reshape(row_count, column_count)


def allocate_aligned(count: int, dtype: type = np.float32) -> np.ndarray:
    """Return `count` zeros of `dtype` on dedicated cache lines, which aligns vectors and prevents false sharing."""
    length = count * np.dtype(dtype).itemsize
    buffer = np.zeros(length + 2 * CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE :][:length].view(dtype)


@jit_inline
def get_size(width: Width) -> int:
    """Return the size in bytes of a row of `width`."""
    return len(width) * len(width[0]) * VECTOR_BYTES


@register_jitable(forceinline=True)
def get_stride(width: Width) -> int:
    """Return the row stride in bytes of a matrix that `allocate_rows` allocates for `width`."""
    return -(-len(width) * len(width[0]) * VECTOR_BYTES // CACHE_LINE) * CACHE_LINE


@jit_inline
def get_strip_offsets(width: Width) -> range:
    return range(0, get_size(width), len(width[0]) * VECTOR_BYTES)


@jit_inline
def get_vector_offsets(width: Width) -> range:
    return range(0, get_size(width), VECTOR_BYTES)


@jit_inline
def get_address(array: np.ndarray, index: int) -> Any:
    """Return the address of array[index], for a contiguous float32 `array`."""
    return np.int64(array.ctypes.data) + np.int64(index) * (4 if array.ndim == 1 else array.strides[0])


@jit_inline
def get_row_address(matrix: np.ndarray, row: int, width: Width) -> Any:
    """Return the address of `row` of a `matrix` that `allocate_rows` made for `width`."""
    return np.int64(matrix.ctypes.data) + np.int64(row) * get_stride(width)


class Strip(types.Type):
    def __init__(self, vector_count: int) -> None:
        self.vector_count = vector_count
        super().__init__(f"Strip{vector_count}")


@register_model(Strip)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: Strip) -> None:
        super().__init__(manager, strip, ir.ArrayType(_VECTOR, strip.vector_count))


def _emit_opaque(builder: Any, value: Any) -> Any:
    """Use `builder` to pass the integer `value` through an empty instruction that LLVM cannot analyse.

    It is declared to have side effects, so that LLVM's scheduler cannot move the load of `value` down to its use.
    It is also "convergent", which keeps LLVM from unrolling the loop around it: loops over rows are short and of
    random length, so unrolling would only add branches to mispredict.
    """
    identity = ir.InlineAsm(ir.FunctionType(value.type, [value.type]), "", "=r,0", side_effect=True)
    return builder.call(identity, [value], attrs=("convergent", "readnone", "nounwind"))


def _emit_pointers(builder: Any, address: Any, count: int) -> list[Any]:
    """Use `builder` to emit pointers to `count` consecutive vectors starting at `address`, and return them."""
    first = builder.inttoptr(address, _VECTOR.as_pointer())
    return [builder.gep(first, [_INT(i)]) for i in range(count)]


def _emit_vectors(context: Any, builder: Any, value: Any, value_type: Any, count: int) -> list[Any]:
    """Return the vectors of `value` if `value_type` is a strip, or else the scalar broadcast to `count` vectors.

    `builder` emits the instructions, and Numba's target `context` casts a scalar to float32.
    """
    if isinstance(value_type, Strip):
        return cgutils.unpack_tuple(builder, value)
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, value_type, types.float32), _INT(0))
    return [_emit_shuffle(builder, first, first, [0] * LANES)] * count


def _emit_shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """Use `builder` to emit a shuffle that selects `lanes` from the concatenation of the vectors `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(lanes))(list(lanes)))


# ---- Memory


@intrinsic
def make_opaque(_: Any, value: Any) -> Any:
    """Return the integer `value`, and keep LLVM from reordering, unrolling or vectorising the loop that computes it."""
    return types.int64(types.int64), lambda context, builder, signature, args: _emit_opaque(builder, args[0])


@intrinsic
def make_zeros(_: Any, width: Any) -> Any:
    """Return a strip of `width` filled with -0.0. Unlike 0.0, it is the additive identity, so LLVM omits adding it."""
    count = len(width[0])
    return Strip(count)(width), lambda *_: ir.ArrayType(_VECTOR, count)([_VECTOR([-0.0] * LANES)] * count)


@intrinsic
def load_strip(_: Any, address: Any, width: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _emit_pointers(builder, args[0], len(width[0]))
        return cgutils.pack_array(builder, [builder.load(pointer, align=VECTOR_BYTES) for pointer in pointers])

    return Strip(len(width[0]))(types.int64, width), emit_ir


@intrinsic
def load_strided(_: Any, address: Any, stride: Any, width: Any) -> Any:
    """Load a strip of `width` from `address`, with vectors `stride` bytes apart. A stride of 0 repeats one vector."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = itertools.accumulate([args[1]] * (len(width[0]) - 1), builder.add, initial=args[0])
        pointers = [builder.inttoptr(address, _VECTOR.as_pointer()) for address in addresses]
        return cgutils.pack_array(builder, [builder.load(pointer, align=VECTOR_BYTES) for pointer in pointers])

    return Strip(len(width[0]))(types.int64, types.int64, width), emit_ir


@intrinsic
def store_strip(_: Any, address: Any, strip: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _emit_pointers(builder, args[0], strip.vector_count)
        for pointer, vector in zip(pointers, cgutils.unpack_tuple(builder, args[1]), strict=True):
            builder.store(vector, pointer, align=VECTOR_BYTES)

    return types.none(types.int64, strip), emit_ir


@intrinsic
def accumulate_strip(_: Any, address: Any, scale: Any, strip: Any) -> Any:
    """Add `scale * strip` at `address`, one vector at a time, since two strips would not fit in the registers."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (factor,) = _emit_vectors(context, builder, args[1], scale, 1)
        pointers = _emit_pointers(builder, args[0], strip.vector_count)
        for pointer, vector in zip(pointers, cgutils.unpack_tuple(builder, args[2]), strict=True):
            step = builder.fmul(factor, vector, flags=_FLAGS)
            total = builder.fadd(builder.load(pointer, align=VECTOR_BYTES), step, flags=_FLAGS)
            builder.store(total, pointer, align=VECTOR_BYTES)

    return types.none(types.int64, scale, strip), emit_ir


@intrinsic
def prefetch_row(_: Any, address: Any, width: Any) -> Any:
    """Prefetch every cache line of the row of `width` at `address`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _emit_pointers(builder, _emit_opaque(builder, args[0]), len(width) * len(width[0]))
        for pointer in pointers[:: CACHE_LINE // VECTOR_BYTES]:
            emit_prefetch(builder, pointer)

    return types.none(types.int64, width), emit_ir


# ---- Sums


@intrinsic
def sum_vectors(_: Any, strip: Any) -> Any:
    """Return the sum of the vectors of `strip`, in as many independent dependency chains as there are registers for."""
    chain_count = min(MAX_CHAINS, REGISTER_COUNT - strip.vector_count)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def sum_in_chains(vectors: list[Any], count: int) -> list[Any]:
            add = partial(builder.fadd, flags=_FLAGS)
            return [reduce(add, vectors[i::count]) for i in range(min(count, len(vectors)))]

        vectors = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, reduce(sum_in_chains, (chain_count, 2, 1), vectors))

    return Strip(1)(strip), emit_ir


def _emit_halving_sums(builder: Any, vector: Any, lane_count: int) -> Any:
    """Use `builder` to add the two halves of `vector` until `lane_count` lanes remain, and return the result."""
    while (length := vector.type.count) > lane_count:
        halves = range(length // 2), range(length // 2, length)
        vector = builder.fadd(*(_emit_shuffle(builder, vector, vector, half) for half in halves))
    return vector


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of one `vector`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_emit_halving_sums(builder, builder.extract_value(args[0], 0), 1), _INT(0))

    return types.float32(Strip(1)), emit_ir


@intrinsic
def store_lane_sums(_: Any, address: Any, strip: Any) -> Any:
    """Store four floats at `address`: the `sum_lanes` of each of the four vectors of `strip`, by transposing them."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def add_shuffles(x: Any, y: Any, lanes: list[int]) -> Any:
            return builder.fadd(*(_emit_shuffle(builder, x, y, [lane + half for lane in lanes]) for half in (0, 2)))

        a, b, c, d = (_emit_halving_sums(builder, vector, 4) for vector in cgutils.unpack_tuple(builder, args[1]))
        sums = add_shuffles(add_shuffles(a, b, [0, 4, 1, 5]), add_shuffles(c, d, [0, 4, 1, 5]), [0, 1, 4, 5])
        builder.store(sums, builder.inttoptr(args[0], sums.type.as_pointer()), align=4)

    return types.none(types.int64, Strip(4)), emit_ir


# ---- Elementwise arithmetic, between two strips or a strip and a number
# A short strip acts as if padded with zeros. A sum has the length of its left operand; other results, the shorter's.


def minimum(a: Any, b: Any) -> Any:
    """Return the elementwise minimum of `a` and `b`, or `b` where either is NaN. Only compiled code can call it."""
    raise NotImplementedError("simd.minimum(a, b) can be called only from Numba-compiled code.")


def _make_typer(function: Any, _: Any) -> Any:
    def get_result_type(a: Any, b: Any) -> Strip | None:
        lengths = [operand.vector_count for operand in (a, b) if isinstance(operand, Strip)]
        return Strip(lengths[0] if function is operator.add else min(lengths)) if lengths else None

    return get_result_type


def _emit_elementwise(instruction: Any, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    count, operands = signature.return_type.vector_count, zip(args, signature.args, strict=True)
    left, right = (_emit_vectors(context, builder, *operand, count) for operand in operands)
    results = [instruction(builder, a, b) for a, b in zip(left, right, strict=False)]
    return cgutils.pack_array(builder, results + left[len(results) : count])


_INSTRUCTIONS: dict[Any, Any] = {
    operator.add: partial(ir.IRBuilder.fadd, flags=_FLAGS),
    operator.sub: partial(ir.IRBuilder.fsub, flags=_FLAGS),
    operator.mul: partial(ir.IRBuilder.fmul, flags=_FLAGS),
    operator.truediv: ir.IRBuilder.fdiv,
    minimum: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
}
for _function, _instruction in _INSTRUCTIONS.items():
    type_callable(_function)(partial(_make_typer, _function))
    for _operands in (Strip, Strip), (types.Number, Strip), (Strip, types.Number):
        lower_builtin(_function, *_operands)(partial(_emit_elementwise, _instruction))
