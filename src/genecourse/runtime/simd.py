"""Fixed-length SIMD vectors ("lanes") for kernels, built on LLVM's portable vector types.

LLVM vectorises a loop over many items well, but does not keep 64 accumulators in registers across
an outer loop, or turn 64 comparisons into one bit mask. The `Lanes` type expresses both directly.
Arithmetic is IEEE 754 in each lane, so results do not depend on the processor, except for those
of `multiply_add`.

Inside a kernel, ``+ - * /`` and `abs` accept lanes and broadcast scalars, and ``<=`` returns an
integer with one bit per lane. There are no bounds checks: pad arrays to a multiple of the lane
count.

LLVM would evaluate a logarithm or an exponential with one C library call per lane, so this module
approximates both by polynomials, to about six significant digits.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from genecourse.runtime.jit import helper

# Takes an IR builder and operands, emits instructions and returns the resulting LLVM value.
type Emitter = Callable[..., Any]

# The number of rows and of columns that `transpose_tile` copies.
TILE_SIZE = 4

_LN_2 = math.log(2)
_FLOAT32_MANTISSA_BITS = 23
_FLOAT32_SQRT_HALF_BITS = 0x3F3504F3
# Adding this to a float32 rounds it to an integer, which is then held in the low mantissa bits.
_ROUNDING_BIAS = 1.5 * 2**_FLOAT32_MANTISSA_BITS


class Lanes(types.Type):
    """The Numba type of a SIMD vector of `count` floats of type `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Lanes) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, lanes_type.count))


# Memory access. The arguments of an intrinsic are Numba types; those of `generate_code` are values.


@intrinsic(prefer_literal=True)
def load_lanes(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load `count` items of a C-ordered array, from `index`. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes_type = Lanes(array.dtype, count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, arguments, lanes_type)
        return builder.load(pointer, align=4)

    return lanes_type(array, index, count), generate_code


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Store `lanes` in a C-ordered array of the same dtype, from `index`."""
    if array.dtype != lanes.dtype:
        return None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], pointer, align=4)

    return types.none(array, index, lanes), generate_code


@intrinsic
def transpose_tile(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Copy the square tile of `matrix` at (row, column), transposed, to (column, row)."""
    lanes_type, index_type = Lanes(matrix.dtype, TILE_SIZE), types.UniTuple(types.intp, 2)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, row, column = arguments

        def emit_row_pointer(first_row: Any, offset: int, first_column: Any) -> Any:
            row_index = builder.add(first_row, first_row.type(offset))
            index = context.make_tuple(builder, index_type, [row_index, first_column])
            access_signature = types.none(matrix, index_type)
            return _emit_pointer(context, builder, access_signature, [array, index], lanes_type)

        vectors = [
            builder.load(emit_row_pointer(row, offset, column), align=4)
            for offset in range(TILE_SIZE)
        ]
        # Interleaving the first half of the rows with the second, log2(size) times, transposes.
        half = TILE_SIZE // 2
        interleave_masks = [
            [base + lane for lane in range(start, start + half) for base in (0, TILE_SIZE)]
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):
            vectors = [
                _emit_shuffle(builder, vectors[index], mask, vectors[index + half])
                for index in range(half)
                for mask in interleave_masks
            ]
        for offset, vector in enumerate(vectors):
            builder.store(vector, emit_row_pointer(column, offset, row), align=4)

    return types.none(matrix, types.intp, types.intp), generate_code


# Element-wise operations.


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: Any, value: Any, count: Any) -> Any:
    """Broadcast a float to `count` lanes of its dtype. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes_type = Lanes(value, count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(context, builder, arguments[0], value, lanes_type)

    return lanes_type(value, count), generate_code


@intrinsic
def select_min(_: Any, first: Any, second: Any) -> Any:
    """Return the minimum in each lane, or of two scalars; `second` where either is NaN."""
    result_type = _get_result_type((first, second))
    return result_type(first, second), _make_lowering(_make_select_emitter("<"))


@intrinsic
def select_max(_: Any, first: Any, second: Any) -> Any:
    """Return the maximum in each lane, or of two scalars; `second` where either is NaN."""
    result_type = _get_result_type((first, second))
    return result_type(first, second), _make_lowering(_make_select_emitter(">"))


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, third: Any) -> Any:
    """Return ``first * second + third``. It is fused where supported, so the last bit may vary."""
    result_type = _get_result_type((first, second, third))
    return result_type(first, second, third), _make_lowering(_make_call_emitter("fmuladd"))


@intrinsic
def compute_sqrt(_: Any, lanes: Any) -> Any:
    """Return the square root of each lane."""
    return lanes(lanes), _make_lowering(_make_call_emitter("sqrt"))


@intrinsic
def compute_power(_: Any, lanes: Any, exponent: Any) -> Any:
    """Raise each lane to the power `exponent`."""
    return lanes(lanes, exponent), _make_lowering(_make_call_emitter("pow"))


@helper(forceinline=True)
def compute_log(lanes: Any) -> Any:
    """Return the natural logarithm of positive float32 lanes."""
    mantissas, exponents = _split_exponents(lanes)
    # ln m = 2 artanh(z), with z = (m − 1) / (m + 1).
    ratio = (mantissas - 1.0) / (mantissas + 1.0)
    square = ratio * ratio
    polynomial = multiply_add(multiply_add(square, 2 / 7, 2 / 5), square, 2 / 3)
    return multiply_add(multiply_add(polynomial, square, 2), ratio, exponents * _LN_2)


@helper(forceinline=True)
def compute_exp(lanes: Any) -> Any:
    """Return the exponential of float32 lanes in [-80, 80]."""
    biased_exponents = multiply_add(lanes, 1 / _LN_2, _ROUNDING_BIAS)
    remainder = multiply_add(biased_exponents - _ROUNDING_BIAS, -_LN_2, lanes)
    # The Taylor polynomial of degree 5, by Horner's rule.
    polynomial = multiply_add(multiply_add(remainder, 1 / 120, 1 / 24), remainder, 1 / 6)
    polynomial = multiply_add(multiply_add(polynomial, remainder, 0.5), remainder, 1)
    return _add_exponents(multiply_add(polynomial, remainder, 1), biased_exponents)


@intrinsic
def to_float32(_: Any, lanes: Any) -> Any:
    """Convert float64 lanes to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fptrunc(arguments[0], context.get_value_type(signature.return_type))

    return Lanes(types.float32, lanes.count)(lanes), generate_code


@intrinsic
def to_float64(_: Any, lanes: Any) -> Any:
    """Convert float32 lanes to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(signature.return_type))

    return Lanes(types.float64, lanes.count)(lanes), generate_code


@intrinsic
def _split_exponents(_: Any, lanes: Any) -> Any:
    """Split float32 lanes into mantissas in [√½, √2) and base-2 exponents."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type, integer_type = arguments[0].type, ir.VectorType(ir.IntType(32), lanes.count)
        bits, shift = (
            builder.bitcast(arguments[0], integer_type),
            integer_type(_FLOAT32_MANTISSA_BITS),
        )
        exponents = builder.ashr(builder.sub(bits, integer_type(_FLOAT32_SQRT_HALF_BITS)), shift)
        mantissas = builder.sub(bits, builder.shl(exponents, shift))
        outputs = builder.bitcast(mantissas, float_type), builder.sitofp(exponents, float_type)
        return context.make_tuple(builder, signature.return_type, outputs)

    return types.UniTuple(lanes, 2)(lanes), generate_code


@intrinsic
def _add_exponents(_: Any, lanes: Any, biased_exponents: Any) -> Any:
    """Multiply float32 lanes by 2**n, where n is held in the low bits of `biased_exponents`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type = ir.VectorType(ir.IntType(32), lanes.count)
        bits, exponents = (builder.bitcast(argument, integer_type) for argument in arguments)
        scaled = builder.add(bits, builder.shl(exponents, integer_type(_FLOAT32_MANTISSA_BITS)))
        return builder.bitcast(scaled, arguments[0].type)

    return lanes(lanes, biased_exponents), generate_code


# Reductions.


@intrinsic
def reduce_sum(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""
    return lanes.dtype(lanes), _make_lowering(_make_reduction_emitter(ir.IRBuilder.fadd))


@intrinsic
def reduce_min(_: Any, lanes: Any) -> Any:
    """Return the minimum over the lanes."""
    return lanes.dtype(lanes), _make_lowering(_make_reduction_emitter(_make_select_emitter("<")))


@intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate_code


# Code generation.


def _get_result_type(operand_types: Sequence[Any]) -> Any:
    """Return the first `Lanes` type among the operands, or else the first operand's type."""
    lanes_types = (candidate for candidate in operand_types if isinstance(candidate, Lanes))
    return next(lanes_types, operand_types[0])


def _emit_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, lanes_type: Lanes
) -> Any:
    """Emit a vector pointer to ``array[index]``, where these are the first two `arguments`."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        typed_indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    else:
        typed_indices = zip([arguments[1]], [index_type], strict=True)
    indices = [
        context.cast(builder, value, value_type, types.intp) for value, value_type in typed_indices
    ]
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, context.get_value_type(lanes_type).as_pointer())


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, target_type: Any
) -> Any:
    """Cast a scalar to `target_type`, which may be `Lanes`. Lanes are returned unchanged."""
    if isinstance(value_type, Lanes):
        return value
    if not isinstance(target_type, Lanes):
        return context.cast(builder, value, value_type, target_type)
    undefined = context.get_value_type(target_type)(ir.Undefined)
    element = context.cast(builder, value, value_type, target_type.dtype)
    vector = builder.insert_element(undefined, element, cgutils.int32_t(0))
    return _emit_shuffle(builder, vector, [0] * target_type.count)


def _emit_shuffle(builder: Any, first: Any, indices: Sequence[int], second: Any = None) -> Any:
    """Select the lanes at `indices` from the concatenation of `first` and `second`."""
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(indices)), list(indices))
    return builder.shuffle_vector(first, second or first, mask)


def _emit_less_equal_mask(builder: Any, first: Any, second: Any) -> Any:
    bits = builder.fcmp_ordered("<=", first, second)
    return builder.zext(builder.bitcast(bits, ir.IntType(first.type.count)), ir.IntType(64))


def _make_lowering(emitter: Emitter) -> Callable[..., Any]:
    """Return a Numba code generator that broadcasts the operands and passes them to `emitter`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target_type = _get_result_type(signature.args)
        operands = [
            _emit_broadcast(context, builder, value, value_type, target_type)
            for value, value_type in zip(arguments, signature.args, strict=True)
        ]
        return emitter(builder, *operands)

    return generate_code


def _make_call_emitter(intrinsic_name: str) -> Emitter:
    """Return an emitter that calls the vector form of ``llvm.<intrinsic_name>``."""

    def emit_call(builder: Any, *operands: Any) -> Any:
        vector_type = operands[0].type
        symbol = f"llvm.{intrinsic_name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
        function_type = ir.FunctionType(vector_type, [vector_type] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, operands)

    return emit_call


def _make_select_emitter(comparison: str) -> Emitter:
    """Return an emitter of ``first if first <comparison> second else second``."""

    def emit_select(builder: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)

    return emit_select


def _make_reduction_emitter(binary_emitter: Emitter) -> Emitter:
    """Return an emitter that combines the halves of a vector until one lane remains."""

    def emit_reduction(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = [
                _emit_shuffle(builder, vector, range(start, start + half)) for start in (0, half)
            ]
            vector = binary_emitter(builder, *halves)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return emit_reduction


def _register_operator(function: Any, emitter: Emitter, result_type: Any = None) -> None:
    """Overload a binary operator for lanes. By default its result has the operands' type."""

    @type_callable(function)
    def make_typer(_: Any) -> Any:
        def infer_type(first: Any, second: Any) -> Any:
            operand_type = _get_result_type((first, second))
            return (result_type or operand_type) if isinstance(operand_type, Lanes) else None

        return infer_type

    for operand_types in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operand_types)(_make_lowering(emitter))


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_operator(operator.le, _emit_less_equal_mask, types.int64)
type_callable(abs)(lambda _: lambda lanes: lanes if isinstance(lanes, Lanes) else None)
lower_builtin(abs, Lanes)(_make_lowering(_make_call_emitter("fabs")))
