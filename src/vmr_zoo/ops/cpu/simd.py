# mypy: ignore-errors
"""A vector of 16 floats for numba, with arithmetic and the few functions that Mamba needs.

Left to itself, LLVM vectorises a loop only when it can rule out aliasing, and never across a call to `exp`.
An explicit vector type takes the guess away, and LLVM maps it onto AVX-512, AVX2 or NEON registers.
"""

import operator

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from vmr_zoo.ops.layout import LANES

LOG2_E = 1.4426950408889634

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
_BFLOAT16 = types.uint16  # numpy has no bf16, so its bits travel as this.


class _Vector(types.Type):
    def __init__(self):
        super().__init__(name=f"float32x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, numba_type):
        super().__init__(manager, numba_type, _FLOATS)


_vector = _Vector()


def _address(context, builder, signature, args):
    """Unlike numba's indexing, it takes the last stride for granted, which saves a product in each access."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    *rows, column = (context.cast(builder, value, kind, types.intp) for value, kind in parts)
    pointer = builder.bitcast(array.data, cgutils.voidptr_t)
    for row, stride in zip(rows, cgutils.unpack_tuple(builder, array.strides)[:-1], strict=True):
        pointer = builder.gep(pointer, [builder.mul(row, stride)])
    pointer = builder.gep(builder.bitcast(pointer, array.data.type), [column])
    return builder.bitcast(pointer, (_HALVES if array_type.dtype == _BFLOAT16 else _FLOATS).as_pointer())


@intrinsic
def load(_, array, index):
    """16 float32 or bf16 values, from `array[index]` on. The last axis must be contiguous. Bounds go unchecked."""

    def emit(context, builder, signature, args):
        value = builder.load(_address(context, builder, signature, args), align=2)
        if array.dtype == _BFLOAT16:
            return builder.bitcast(builder.shl(builder.zext(value, _INTEGERS), _INTEGERS(16)), _FLOATS)
        return value

    return _vector(array, index), emit


@intrinsic
def spread(_, array, index):
    """The float32 at `array[index]`, in every lane."""

    def emit(context, builder, signature, args):
        address = builder.bitcast(_address(context, builder, signature, args), ir.FloatType().as_pointer())
        return _broadcast(builder, builder.load(address))

    return _vector(array, index), emit


@intrinsic
def store(_, array, index, value):
    """The counterpart of `load`."""

    def emit(context, builder, signature, args):
        stored = _to_bfloat16(builder, args[2]) if array.dtype == _BFLOAT16 else args[2]
        builder.store(stored, _address(context, builder, signature, args), align=2)

    return types.void(array, index, _vector), emit


@intrinsic
def accumulate(_, array, index, value):
    """Add to float32 values. As a function it would take a reference to the array, at the cost of an atomic."""

    def emit(context, builder, signature, args):
        address = _address(context, builder, signature, args)
        builder.store(builder.fadd(builder.load(address, align=4), args[2], flags=("contract",)), address, align=4)

    return types.void(array, index, _vector), emit


@intrinsic
def prefetch(_, array, index):
    """Start to bring `array[index]` into the cache. An index that is out of bounds does no harm."""

    def emit(context, builder, signature, args):
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        reading, every_level, data = map(ir.IntType(32), (0, 3, 1))
        _call(builder, "llvm.prefetch", ir.VoidType(), address, reading, every_level, data)

    return types.void(array, index), emit


def _call(builder, name, result, *arguments):
    kind = ir.FunctionType(result, [x.type for x in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _to_bfloat16(builder, value):
    """Round to the nearest, and ties to even, as torch does."""
    bits = builder.bitcast(value, _INTEGERS)
    odd = builder.and_(builder.lshr(bits, _INTEGERS(16)), _INTEGERS(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, _INTEGERS(0x7FFF))), _INTEGERS(16))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, _INTEGERS(0x7FC0), rounded), _HALVES)


@intrinsic
def lane_sum(_, value):
    """The sum of the lanes, in an order that is the same on every CPU."""

    def emit(context, builder, signature, args):
        (total,) = args
        for half in (LANES >> level for level in range(1, LANES.bit_length())):
            partners = _INTEGERS([lane ^ half for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_vector), emit


@intrinsic
def splat(_, value):
    """A number in every lane. A vector stays as it is."""

    def emit(context, builder, signature, args):
        if value == _vector:
            return args[0]
        return _broadcast(builder, context.cast(builder, args[0], value, types.float32))

    return _vector(value), emit


def _broadcast(builder, number):
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(0))


def _define_operator(instruction, *operators):
    @intrinsic
    def apply(_, a, b):
        # "contract" allows fused multiply-adds, but not the reordering that would undo `exp2`'s rounding.
        def emit(context, builder, signature, args):
            return getattr(builder, instruction)(*args, flags=("contract",))

        return _vector(a, b), emit

    def implement(a, b):
        return (lambda a, b: apply(splat(a), splat(b))) if _vector in (a, b) else None

    for function in operators:
        overload(function)(implement)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


@intrinsic
def _if_less(_, a, b, then, otherwise):
    def emit(context, builder, signature, args):
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return _vector(a, b, then, otherwise), emit


@intrinsic
def _add_to_exponent(_, x, low_bits):
    def emit(context, builder, signature, args):
        value, power = (builder.bitcast(arg, _INTEGERS) for arg in args)
        return builder.bitcast(builder.add(value, builder.shl(power, _INTEGERS(23))), _FLOATS)

    return _vector(x, low_bits), emit


@intrinsic
def _round(_, x):
    def emit(context, builder, signature, args):
        return _call(builder, "llvm.roundeven.v16f32", _FLOATS, *args)

    return _vector(x), emit


@intrinsic
def _scale(_, x, power):
    """x * 2**power, as one instruction of AVX-512."""

    def emit(context, builder, signature, args):
        every_lane, usual_rounding = ir.IntType(16)(-1), ir.IntType(32)(4)
        return _call(builder, "llvm.x86.avx512.mask.scalef.ps.512", _FLOATS, *args, args[0], every_lane, usual_rounding)

    return _vector(x, power), emit


@njit(forceinline=True)
def _exp2_near_zero(f):
    return 1 + f * (0.693146978 + f * (0.240222421 + f * (0.055507337 + f * (0.009671513 + f * 0.001326473))))


@njit(forceinline=True)
def _exp2_by_scaling(x):
    whole = _round(x)
    return _scale(_exp2_near_zero(x - whole), whole)


@njit(forceinline=True)
def _exp2_by_bits(x):
    x = _if_less(splat(80), x, splat(80), x)
    shifted = x + 12582912.0  # Adding 1.5 * 2**23 leaves round(x) in the mantissa's low bits.
    return _add_to_exponent(_exp2_near_zero(x - (shifted - 12582912.0)), shifted)


# These are the features that numba compiles for, and by which it tells its cached code apart.
_exp2 = _exp2_by_scaling if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else _exp2_by_bits


@njit(forceinline=True)
def exp2(x):
    """2**x to 3e-7, for x within 80 of zero. It goes no lower, to stay clear of slow denormals. NaN stays NaN."""
    return _exp2(_if_less(x, splat(-80), splat(-80), x))


@njit(forceinline=True)
def sigmoid(x):
    return 1 / (1 + exp2(x * -LOG2_E))


@njit(forceinline=True)
def silu_and_slope(x):
    s = sigmoid(x)
    return x * s, s * (1 + x * (1 - s))


@njit(forceinline=True)
def softplus(x):
    """max(x, 0) + log(1 + e) with e = exp(-|x|). The log is the series of 2 atanh(e / (2 + e))."""
    zero = splat(0)
    e = exp2(_if_less(x, zero, x, zero - x) * LOG2_E)
    s = e / (2 + e)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return _if_less(x, zero, zero, x) + s * series
