"""Python's operators, for everything that can stand in an expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tekit.ir.expr import Expr


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Expr]:
    def method(self: Operand, other: Any) -> Expr:
        result: Expr = ir.promote.binary(name, other, self) if reflected else ir.promote.binary(name, self, other)
        return result

    return method


class Operand:
    """Expressions and axes. `a == b` builds an expression, so the compiler compares nodes with `is`."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left hands over to us

    def as_expr(self) -> Expr:
        """The expression that this stands for."""
        raise NotImplementedError

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", True)
    __floordiv__, __rfloordiv__ = _method("floordiv"), _method("floordiv", True)
    __mod__, __rmod__ = _method("floormod"), _method("floormod", True)
    __pow__, __rpow__ = _method("pow"), _method("pow", True)
    __and__, __rand__ = _method("bitwise_and"), _method("bitwise_and", True)
    __or__, __ror__ = _method("bitwise_or"), _method("bitwise_or", True)
    __xor__, __rxor__ = _method("bitwise_xor"), _method("bitwise_xor", True)
    __lshift__, __rlshift__ = _method("shift_left"), _method("shift_left", True)
    __rshift__, __rrshift__ = _method("shift_right"), _method("shift_right", True)
    __lt__, __gt__ = _method("lt"), _method("lt", True)
    __le__, __ge__ = _method("le"), _method("le", True)
    equal = _method("eq")

    def __eq__(self, other: object) -> Any:
        return ir.promote.binary("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return ir.promote.binary("ne", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return ir.promote.call("neg", self)

    def __pos__(self) -> Expr:
        return self.as_expr()

    def __abs__(self) -> Expr:
        return ir.promote.call("abs", self)

    def __round__(self) -> Expr:
        return ir.promote.call("rint", self)

    def __divmod__(self, other: Any) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __invert__(self) -> Expr:
        return ir.promote.call("bitwise_not", self)

    def astype(self, dtype: Any) -> Expr:
        """Convert to another type. "index" gives an exact integer, of the kind that axes are."""
        return ir.promote.astype(self, dtype)

    def same_as(self, other: object) -> bool:
        """Whether the two are one and the same, which `==` does not ask."""
        return self is other


# The constructors need the node classes, which need this one; they are looked up when first called.
from tekit import ir  # noqa: E402
