"""Sixteen float32 numbers as one value inside a kernel.

Numba unrolls a loop of sixteen turns into scalar code before it would vectorise it. LLVM's vector type says what we
mean, and becomes one AVX-512 register, two AVX2 or four NEON.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from oop_kernels.learned.layout import LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE = ir.IntType(32)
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
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _LANE(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE, LANES)([0] * LANES))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen numbers from a flat offset in a contiguous float32 array. Nothing checks its bounds."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return _lanes(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, _lanes), build


@intrinsic
def blend(_: Any, first: Any, second: Any, share: Any) -> Any:
    """`first + share * (second - first)`."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        start, end, amount = arguments
        change = builder.fmul(builder.fsub(end, start), _spread(builder, amount), flags=["contract"])
        return builder.fadd(start, change, flags=["contract"])

    return _lanes(_lanes, _lanes, types.float32), build


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        total = cgutils.get_or_insert_function(builder.module, signature, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(total, [ir.FloatType()(-0.0), builder.fmul(*arguments)], fastmath=["reassoc"])

    return types.float32(_lanes, _lanes), build


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(_lanes, types.intp), build
