"""Find a program's symbolic sizes from the shapes and scalars of one call, and check what it requires of them.

A: float32[n + 2, 2 * m], given an array of shape (10, 6)        n = 8, m = 3
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tekit.errors import ArgumentError
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Cast, Const, Expr, Op, Sum, Var
from tekit.ir.stmt import Allocate, Buffer, Program
from tekit.ir.visit import expressions, walk
from tekit.runtime import nd

Sizes = dict[Var, float]  # sizes are whole, but a scalar parameter need not be


def value_of(expr: Expr, sizes: Mapping[Var, float]) -> int:
    """An index that holds only sizes, as a number."""
    return int(expr.value if type(expr) is Const else evaluate(expr, sizes))


def shape_of(buffer: Buffer, sizes: Mapping[Var, float]) -> tuple[int, ...]:
    """A buffer's shape in one call. An extent that comes out negative is 0."""
    return tuple([max(value_of(extent, sizes), 0) for extent in buffer.shape])


def elements_of(buffer: Buffer, sizes: Mapping[Var, float]) -> int:
    """How many elements to allocate for a buffer in one call, gaps included."""
    shape, count = shape_of(buffer, sizes), 1
    for extent in shape:  # in Python's integers, so that an absurd size cannot wrap to a modest one
        count *= extent
    return max(count, value_of(buffer.size, sizes)) if count and buffer.strides else count


def array_shape(buffer: Buffer, sizes: Mapping[Var, float]) -> tuple[int, ...]:
    """The shape of the array that holds a parameter. One with gaps, which only `constants=` makes, is flat."""
    return (elements_of(buffer, sizes),) if buffer.strides else shape_of(buffer, sizes)


def _is_linear(expr: Expr, var: Var) -> bool:
    match expr:
        case Cast((inner,)):
            return _is_linear(inner, var)
        case Sum(atoms) | Op("add" | "sub", atoms):
            return all(_is_linear(atom, var) for atom in atoms)
        case Op("mul", (a, b)):
            return (var not in a.free or var not in b.free) and _is_linear(a, var) and _is_linear(b, var)
    return expr is var or var not in expr.free


class Solver:
    """Knows, for one program, which extent of which argument gives each size."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.buffers = [param for param in program.params if isinstance(param, Buffer)]
        self.steps: list[tuple[Var, Buffer, int]] = []
        known = {param for param in program.params if isinstance(param, Var)}
        sides = [(buffer, side) for buffer in self.buffers for side, extent in enumerate(buffer.shape) if extent.free]
        # Plain sizes first: `n * m` says nothing of n when m is 0.
        sides.sort(key=lambda place: (len(place[0].shape[place[1]].free), place[0].shape[place[1]].depth))
        while step := self._next_step(sides, known):
            self.steps.append(step)
            known.add(step[0])
        statements = list(walk(program))
        self.allocations = [stmt for stmt in statements if isinstance(stmt, Allocate)]
        used = [expr for stmt in statements for expr in expressions(stmt)]
        used += [
            extent for buffer in self.buffers + [each.buffer for each in self.allocations] for extent in buffer.shape
        ]
        used += [requirement.condition for requirement in program.requirements]
        if unknown := {var for expr in used for var in expr.free if var.role == "size"} - known:
            name = min(unknown, key=lambda var: var.order).name
            raise ArgumentError(
                f"nothing tells a call the value of `{name}`: no argument has it as an extent, alone or in a sum.",
                f"List `{name}` among the arguments, and pass it as a number.",
            )
        self._check_allocations([each for each in self.allocations if not each.buffer.size.free], {})

    @staticmethod
    def _next_step(sides: list[tuple[Buffer, int]], known: set[Var]) -> tuple[Var, Buffer, int] | None:
        for buffer, side in sides:
            unknown = list(buffer.shape[side].free - known)
            if len(unknown) == 1 and _is_linear(buffer.shape[side], unknown[0]):
                return unknown[0], buffer, side
        return None

    def solve(self, shapes: Mapping[Buffer, tuple[int, ...]], scalars: Mapping[Var, float]) -> Sizes:
        """Every size and scalar of a call with these shapes, or the reason why it cannot run."""
        sizes = dict(scalars)
        for buffer in self.buffers:
            if len(shapes[buffer]) != len(buffer.shape) and not buffer.strides:
                raise self._wrong_shape(buffer, shapes[buffer], {})
        for var, buffer, side in self.steps:
            start, then = [value_of(buffer.shape[side], sizes | {var: trial}) for trial in (0, 1)]
            sizes[var] = (shapes[buffer][side] - start) // (then - start) if then != start else max(var.lo, 0)
            if not var.lo <= sizes[var] <= var.hi:
                raise ArgumentError(
                    f"`{buffer.name}` has shape {_spelled(buffer.shape)}, so an array of shape {shapes[buffer]} "
                    f"would make `{var.name}` {sizes[var]}, which it cannot be."
                )
        for buffer in self.buffers:
            if array_shape(buffer, sizes) != shapes[buffer]:
                raise self._wrong_shape(buffer, shapes[buffer], sizes)
        for requirement in self.program.requirements:
            if not evaluate(requirement.condition, sizes):
                fault, where = requirement.fault, _listed([requirement.condition], sizes)
                raise ArgumentError(f"{fault.cause} In this call{where}.", fault.remedy, fault.location)
        self._check_allocations([each for each in self.allocations if each.buffer.size.free], sizes)
        return sizes

    def _wrong_shape(self, buffer: Buffer, shape: tuple[int, ...], sizes: Sizes) -> ArgumentError:
        sources = {
            source.name for var, source, _ in self.steps if var in sizes and var in index.product(buffer.shape).free
        }
        origin = f" (from the shape of `{'` and `'.join(sorted(sources))}`)" if sources else ""
        where = _listed(buffer.shape, sizes)
        return ArgumentError(
            f"`{buffer.name}` must have shape {_spelled(buffer.shape)}{f' where{where}' if where else ''}{origin}, "
            f"but the array given has shape {shape}.",
            f"The arguments are, in order: {', '.join(param.name for param in self.program.params)}.",
        )

    @staticmethod
    def _check_allocations(allocations: Sequence[Allocate], sizes: Sizes) -> None:
        for stmt in allocations:
            nd.check_allocation(
                elements_of(stmt.buffer, sizes) * size_of(stmt.buffer.dtype),
                f"`{stmt.buffer.name}`",
                "Inline it, or compute a part at a time with compute_at.",
                stmt.origin.location,
            )


def _spelled(shape: Sequence[Expr]) -> str:
    return str(tuple(shape))


def _listed(exprs: Sequence[Expr], sizes: Sizes) -> str:
    """For example " n = 4, m = 3"."""
    return ",".join(f" {var.name} = {value}" for var, value in sizes.items() if any(var in e.free for e in exprs))
