"""Python's operators, for expressions and for whole tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, cast

from tekit.ir.dispatch import apply_operator, convert_type

Result = TypeVar("Result")


def _binary(name: str, reflected: bool = False) -> Callable[[Arithmetic[Result], object], Result]:
    def method(self: Arithmetic[Result], other: object) -> Result:
        left, right = (other, self) if reflected else (self, other)
        result: Result = apply_operator(self, name, left, right)
        return result

    return method


def _unary(name: str) -> Callable[[Arithmetic[Result]], Result]:
    def method(self: Arithmetic[Result]) -> Result:
        return cast(Result, apply_operator(self, name, self))

    return method


class Arithmetic(Generic[Result]):
    """Every operator but `==` and `!=`. Each builds a `Result`, and computes nothing."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left hands over to us

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", reflected=True)
    __mod__, __rmod__ = _binary("floormod"), _binary("floormod", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", reflected=True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", reflected=True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", reflected=True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", reflected=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", reflected=True)
    __le__, __ge__ = _binary("le"), _binary("le", reflected=True)
    __neg__ = _unary("neg")
    __abs__ = _unary("abs")
    __round__ = _unary("rint")
    __invert__ = _unary("bitwise_not")

    def __divmod__(self, other: object) -> tuple[Result, Result]:
        return self // other, self % other

    def astype(self, dtype: object) -> Result:
        """Convert to another type. "index" gives an exact integer, of the kind that axes are."""
        return cast(Result, convert_type(self, dtype))

    def same_as(self, other: object) -> bool:
        """Whether the two are one and the same, which `==` need not ask."""
        return self is other
