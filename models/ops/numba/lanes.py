"""Sixteen floats as one Numba value.

Numba vectorises only long loops, and our rows are often 16 wide. A kernel walks a row with
`for at in range(0, width, LANES)`; lanes past the row's end read as 0 and are not written.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


lanes = _Lanes("lanes")


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _spread(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, _INT(0)), empty, ir.Constant(_INTS, None)
    )


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as lanes; a number fills them all."""
    return [
        value if kind == lanes else _spread(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """For (array, row, column): the address, whether all lanes lie within the row, and which do."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(array.shape, 1)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)], inbounds=True)
    left = builder.trunc(builder.sub(width, column), _INT)
    mask = builder.icmp_signed("<", ir.Constant(_INTS, list(range(LANES))), _spread(builder, left))
    return builder.bitcast(address, _VECTOR.as_pointer()), builder.icmp_signed(">=", left, _INT(LANES)), mask


def _is_matrix(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 2, "C")


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, mask = _place(context, builder, signature, values)
        result = cgutils.alloca_once(builder, _VECTOR)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=4), result)
            with masked:
                zeros = ir.Constant(_VECTOR, None)
                builder.store(
                    _call(builder, "masked.load.v16f32.p0", _VECTOR, address, _INT(4), mask, zeros), result
                )
        return builder.load(result)

    return (lanes(array, row, column), emit) if _is_matrix(array) else None


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, mask = _place(context, builder, signature, values)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(values[3], address, align=4)
            with masked:
                _call(builder, "masked.store.v16f32.p0", ir.VoidType(), values[3], address, _INT(4), mask)
        return context.get_dummy_value()

    return (types.void(array, row, column, lanes), emit) if _is_matrix(array) else None


def _unary(emit: Callable[..., Any], result: Any = lanes) -> Any:
    def typed(typing: Any, a: Any) -> Any:
        return result(a), lambda *call: emit(call[1], *_vectors(*call))

    return intrinsic(typed)


def _binary(emit: Callable[..., Any]) -> Any:
    def typed(typing: Any, a: Any, b: Any) -> Any:
        return lanes(a, b), lambda *call: emit(call[1], *_vectors(*call))

    return intrinsic(typed)


def _total(builder: Any, value: Any) -> Any:
    """Adds halves, so that the order is the same on every processor."""
    size = LANES
    while size > 1:
        size //= 2
        upper = ir.Constant(_INTS, [size + lane % size for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, upper))
    return builder.extract_element(value, _INT(0))


def _unless_negative(builder: Any, value: Any, test: Any) -> Any:
    zeros = ir.Constant(_VECTOR, None)
    return builder.select(builder.fcmp_ordered("<=", test, zeros), zeros, value)


def _power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, _INTS), ir.Constant(_INTS, 127))
    return builder.bitcast(builder.shl(exponent, ir.Constant(_INTS, 23)), _VECTOR)


_two_to = _unary(_power_of_two)
_round = _unary(lambda builder, value: _call(builder, "rint.v16f32", _VECTOR, value))
fill = _unary(lambda builder, value: value)
sqrt = _unary(lambda builder, value: _call(builder, "sqrt.v16f32", _VECTOR, value))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
total = _unary(_total, types.float32)
where_positive = _binary(_unless_negative)
"""`where_positive(value, test)` is 0 where `test <= 0`. It passes NaN on, as PyTorch's ReLU does."""


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if lanes in (a, b) else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


@njit(inline="always")
def exp(x: Any) -> Any:
    """For x ≤ 0: a power of two, times the Taylor series of what is left. Right to about 2e-7 of 1."""
    x = maximum(-80.0, x)
    halvings = _round(x * 1.4426950408889634)
    r = x - halvings * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _two_to(halvings)
