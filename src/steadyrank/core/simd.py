"""Sixteen single or eight double numbers at a time, inside kernels.

A row of factors or coefficients is too short for the compiler's loop vectoriser, which would spend
longer setting up than computing. These functions name the vectors outright; LLVM splits them to fit
any processor. Arrays must be C-contiguous matrices whose rows are a whole number of vectors long.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# Callers do not pass the first argument of the functions below, which type checkers cannot know.
intrinsic: Any = extending.intrinsic

SIMD_WIDTH, DOUBLE_WIDTH = 16, 8
_INDEX = ir.IntType(32)
_FAST = ("reassoc", "contract", "nsz")


def pad_count(count: int) -> int:
    """Return the least whole number of vectors that holds `count` numbers, counted in numbers."""
    return -(-count // SIMD_WIDTH) * SIMD_WIDTH


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.width = dtype, SIMD_WIDTH * 32 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _compute_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    assert kind.layout == "C"
    matrix = context.make_array(kind)(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, matrix, index)
    return builder.bitcast(pointer, context.get_value_type(_Vector(kind.dtype)).as_pointer())


@intrinsic
def get_vector_width(_: Any, matrix: Any) -> Any:
    """The numbers in a vector of the precision of `matrix`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, _Vector(matrix.dtype).width)

    return types.intp(matrix), generate_code


@intrinsic
def load_vector(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The vector that starts at matrix[row, column]."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_compute_address(context, builder, signature, arguments), align=4)

    return _Vector(matrix.dtype)(matrix, row, column), generate_code


@intrinsic
def store_vector(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write the vector from matrix[row, column] on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[3], _compute_address(context, builder, signature, arguments), align=4
        )

    return types.none(matrix, row, column, _Vector(matrix.dtype)), generate_code


@intrinsic
def prefetch_vector(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start bringing the vector at matrix[row, column] into the second-level cache."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _compute_address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.none(matrix, row, column), generate_code


@intrinsic
def make_zero_vector(_: Any, matrix: Any) -> Any:
    """A vector of zeros in the precision of `matrix`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Vector(matrix.dtype)(matrix), generate_code


@intrinsic
def add_product(_: Any, start: Any, factor: Any, vector: Any) -> Any:
    """start + factor · vector, where `factor` is a vector or a number."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = arguments[1]
        if not isinstance(factor, _Vector):
            number = context.cast(builder, left, factor, vector.dtype)
            first = builder.insert_element(ir.Constant(arguments[0].type, None), number, _INDEX(0))
            left = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.width)(None))
        product = builder.fmul(left, arguments[2], flags=_FAST)
        return builder.fadd(arguments[0], product, flags=_FAST)

    return vector(start, factor, vector), generate_code


@intrinsic
def sum_vector(_: Any, vector: Any) -> Any:
    """The sum of the vector's elements."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, half = arguments[0], vector.width // 2
        while half:
            halves = [
                builder.shuffle_vector(
                    value, value, ir.VectorType(_INDEX, half)(list(range(start, start + half)))
                )
                for start in (0, half)
            ]
            value, half = builder.fadd(*halves), half // 2
        return builder.extract_element(value, _INDEX(0))

    return vector.dtype(vector), generate_code
