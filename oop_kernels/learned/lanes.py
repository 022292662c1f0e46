"""Sixteen float32 numbers as one value inside a kernel.

Numba unrolls a loop of sixteen turns into scalar code before it would vectorise it. LLVM's vector type says what we
mean, and becomes one AVX-512 register, two AVX2 or four NEON.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model
from numpy.typing import DTypeLike

from oop_kernels.learned.layout import LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE = ir.IntType(32)
_WORDS = ir.VectorType(_LANE, LANES)
_CACHE_LINE = 64
# The widths and spans by which `dots` adds up. Each step is a single shuffle, whatever the width of the registers.
_FOLDS = ((8, 16), (4, 8), (2, 4), (1, 2))
# Callers leave out the first parameter, which Numba's annotations do not say.
intrinsic: Any = extending.intrinsic


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _to_bfloat16(builder: Any, lanes: Any) -> Any:
    """The upper half of each number, rounded to the nearest."""
    rounded = builder.add(builder.bitcast(lanes, _WORDS), _WORDS([0x8000] * LANES))
    return builder.trunc(builder.lshr(rounded, _WORDS([16] * LANES)), ir.VectorType(ir.IntType(16), LANES))


def _from_bfloat16(builder: Any, halves: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(halves, _WORDS), _WORDS([16] * LANES)), _VECTOR)


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _LANE(0))
    return builder.shuffle_vector(first, first, _WORDS([0] * LANES))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen numbers from a flat offset in a contiguous array. Nothing checks its bounds.

    The array is float32, or uint16 that holds bfloat16.
    """

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value = builder.load(_address(context, builder, array, *arguments), align=2)
        return _from_bfloat16(builder, value) if array.dtype == types.uint16 else value

    return _lanes(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        value = _to_bfloat16(builder, arguments[2]) if array.dtype == types.uint16 else arguments[2]
        builder.store(value, _address(context, builder, array, *arguments[:2]), align=2)

    return types.void(array, types.intp, _lanes), build


@intrinsic
def blend(_: Any, first: Any, second: Any, share: Any) -> Any:
    """`first + share * (second - first)`."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        start, end, amount = arguments
        change = builder.fmul(builder.fsub(end, start), _spread(builder, amount), flags=["contract"])
        return builder.fadd(start, change, flags=["contract"])

    return _lanes(_lanes, _lanes, types.float32), build


def _fold(builder: Any, first: Any, second: Any, width: int, span: int) -> Any:
    """Add neighbouring runs of `width` lanes. In every `span` lanes, the sums of `first` precede those of `second`."""
    lanes = np.arange(2 * LANES).reshape(2, LANES // span, -1, 2, width).transpose(3, 1, 0, 2, 4)
    return builder.fadd(*(builder.shuffle_vector(first, second, _WORDS(runs.ravel().tolist())) for runs in lanes))


@intrinsic
def dots(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The dot products of `lanes` with sixteen rows of sixteen numbers, from a flat offset.

    Adding up all rows together takes a third of the instructions that adding up each would.
    """

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = _address(context, builder, array, *arguments[:2])
        sums = [
            builder.fmul(builder.load(builder.gep(first, [_LANE(row)]), align=4), arguments[2]) for row in range(LANES)
        ]
        for width, span in _FOLDS:
            half = len(sums) // 2
            pairs = zip(sums[:half], sums[half:], strict=True)
            sums = [_fold(builder, *pair, width, span) for pair in pairs]
        return sums[0]

    return _lanes(array, types.intp, _lanes), build


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An array that starts on a cache line. In others, every `load` and `store` touches two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _CACHE_LINE)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    np.copyto(copy := aligned_empty(array.shape, array.dtype), array)
    return copy
