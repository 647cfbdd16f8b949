"""Write loops by hand, for what a formula for each element cannot say: sorting, NMS, an intrinsic's body."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar

from tekit.dsl.axes import THREAD_TAGS, IterVar, to_shape
from tekit.dsl.buffers import DeclaredBuffer, builtin_call, window
from tekit.dsl.handwritten import check_loop
from tekit.dsl.scopes import KERNEL_SCOPES, known_scope
from tekit.errors import DefinitionError, ExplainsAbsence, caller
from tekit.ir import builtins, dtypes, index, printer, promote
from tekit.ir.depth import make_room, recursive
from tekit.ir.expr import Call, Expr, Load, Var, is_static, loop_variable, variable
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Evaluate,
    For,
    If,
    Kernel,
    Let,
    LoopKind,
    Origin,
    Stmt,
    Thread,
    While,
)
from tekit.ir.visit import all_nodes, substitute_in, transform

_KINDS: dict[str, LoopKind] = {
    "serial": "serial",
    "parallel": "parallel",
    "vectorize": "vectorized",
    "unroll": "unrolled",
}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class StatementSequence(Stmt):
    """Several statements as one value, until they become part of a body."""

    body: Body

    def __repr__(self) -> str:
        return printer.show(self.body)


def to_body(thing: object) -> Body:
    """The statements in a statement, a call, a builder's result or a list of them."""
    if isinstance(thing, StatementSequence):
        return thing.body
    if isinstance(thing, list | tuple):
        return tuple(stmt for part in thing for stmt in to_body(part))
    if isinstance(thing, Evaluate):
        return to_body(thing.value)
    if isinstance(thing, Stmt):
        return (thing,)
    if thing is None or isinstance(thing, IRBuilder):
        raise DefinitionError(
            f"statements were expected here, not {thing!r}.", "End the function with `return ib.get()`."
        )
    value = promote.convert(thing)
    if isinstance(value, Call) and value.name == "tvm_storage_sync":
        return (Barrier(origin=_here()),)
    return (Evaluate(value, origin=_here()),) if value.reads else ()


def stmt_seq(*statements: object) -> Stmt:
    """Statements or calls, one after another."""
    return StatementSequence(to_body(statements))


def _as_counter_type(position: Expr, type: str, name: str) -> Expr:
    """The default, int32, is an exact index like any axis. A type that could wrap has to hold the whole range."""
    if type == "int32":
        return position
    least, most = dtypes.LIMITS[type]
    lowest, highest = dtypes.LIMITS["int64"]  # what an index can be, where its range says nothing
    if max(position.lo, lowest) < least or min(position.hi, highest) > most:
        raise DefinitionError(
            f"`{name}` may count from {position.lo} to {position.hi}, which {type} cannot hold.",
            'Leave `dtype` out, or use "int64".',
        )
    return promote.astype(position, type)


@recursive
def _without_unused_results(body: Body) -> Body:
    """An atomic whose result nobody looks at is only run for its effect."""
    used = set(all_nodes(body))

    def rule(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, Let) and builtins.call_in(stmt) is not None and stmt.var not in used:
            return Evaluate(stmt.value, origin=stmt.origin)
        return None

    return transform(body, rule)


def _check_word(name: str, type: str) -> None:
    if type not in builtins.WORD_TYPES:
        raise DefinitionError(f"`{name}` cannot work on {type}.", f"Use {', '.join(builtins.WORD_TYPES)}.")


def _here() -> Origin:
    return Origin(location=caller())


@dataclass(frozen=True, slots=True, eq=False)
class BufferVar(ExplainsAbsence):
    """A buffer to read and assign by index: one index for each dimension, or one in row-major order."""

    builder: IRBuilder
    buffer: DeclaredBuffer

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def __getitem__(self, key: object) -> Expr:
        return self.buffer.vload(key)

    def __setitem__(self, key: object, value: object) -> None:
        self.builder.emit(self.buffer.vstore(key, value))

    __iter__ = None


@dataclass(slots=True)
class _OpenKernel:
    """A kernel that is open from statement `start` of a scope to that scope's end."""

    scope: list[Stmt]
    start: int
    origin: Origin
    threads: dict[str, Thread] = field(default_factory=dict)
    counters: dict[Var, Expr] = field(default_factory=dict)


class IRBuilder(ExplainsAbsence):
    """Collects statements. Expressions are read where they are used; `let` keeps a value as it is now."""

    INSTEAD: ClassVar = {
        "pointer": "Use ib.allocate for memory of your own, or ib.buffer_ptr on a buffer of te.extern."
    }

    def __init__(self) -> None:
        self._scopes: list[list[Stmt]] = [[]]
        self._launch: _OpenKernel | None = None

    def emit(self, stmt: object) -> None:
        """Add a statement, or a call to run for its effect."""
        self._scopes[-1].extend(to_body(stmt))

    def get(self) -> Stmt:
        """Everything emitted so far."""
        if len(self._scopes) > 1:
            raise DefinitionError("ib.get() was called inside a `with` block.", "Call it after the last block ends.")
        self._close_launch()
        return StatementSequence(_without_unused_results(tuple(self._scopes[0])))

    @contextmanager
    def _nested(self) -> Iterator[list[Stmt]]:
        make_room(len(self._scopes))
        self._scopes.append([])
        try:
            yield self._scopes[-1]
            self._close_launch()
        finally:
            self._scopes.pop()

    @recursive
    def _close_launch(self) -> None:
        launch = self._launch
        if launch and launch.scope is self._scopes[-1]:
            body = substitute_in(tuple(launch.scope[launch.start :]), launch.counters)
            threads = tuple(launch.threads[tag] for tag in THREAD_TAGS if tag in launch.threads)
            launch.scope[launch.start :] = [Kernel("kernel", threads, body, origin=launch.origin)]
            self._launch = None

    @contextmanager
    def for_range(
        self,
        begin: object,
        end: object,
        name: str = "i",
        dtype: str = "int32",
        kind: str = "serial",
        for_type: str = "",
    ) -> Iterator[Expr]:
        """A loop from `begin` to below `end`: "serial", "parallel", "unroll" or "vectorize".

        Its counter has the type `dtype`. The steps of a parallel or vectorized loop must not depend on each other;
        `tekit.trace` checks that.
        """
        if (for_type or kind) not in _KINDS or dtypes.parse(dtype) not in dtypes.INTEGERS:
            raise DefinitionError(
                f"there is no {for_type or kind!r} loop of {dtype}.", f"The kinds are {', '.join(_KINDS)}."
            )
        loop_kind, origin = _KINDS[for_type or kind], _here()
        start = self._fixed(f"{name}.start", promote.to_index(begin, "a loop's start"))
        extent = index.sub(self._fixed(f"{name}.stop", promote.to_index(end, "a loop's end")), start)
        counter = loop_variable(name, extent)
        position = _as_counter_type(index.add(start, counter), dtypes.parse(dtype), name)
        with self._nested() as body:
            yield position
        loop = For(counter, extent, loop_kind, tuple(body), origin=origin)
        check_loop(loop)
        self.emit(loop)

    def _fixed(self, name: str, value: Expr) -> Expr:
        return self.let(name, value) if value.reads else value

    @contextmanager
    def while_loop(self, condition: object) -> Iterator[None]:
        """A loop that runs as long as `condition` holds."""
        test, origin = promote.to_condition(condition), _here()
        if test is index.TRUE:
            raise DefinitionError("this loop would never end: its condition is always true.")
        with self._nested() as body:
            yield
        self.emit(While(test, tuple(body), origin=origin))

    @contextmanager
    def if_scope(self, cond: object) -> Iterator[None]:
        """Statements that run only where `cond` holds."""
        test, origin = promote.to_condition(cond), _here()
        with self._nested() as body:
            yield
        self.emit(If(test, tuple(body), origin=origin))

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        """Statements that run where the `if_scope` just before did not."""
        scope = self._scopes[-1]
        last = scope[-1] if scope else None
        if not isinstance(last, If) or last.otherwise:
            raise DefinitionError("else_scope must come straight after an if_scope.")
        with self._nested() as body:
            yield
        scope[-1] = replace(last, otherwise=tuple(body))

    @contextmanager
    def new_scope(self) -> Iterator[None]:
        """A block of its own. A kernel begun inside ends with it, so one body can launch several."""
        with self._nested() as body:
            yield
        self.emit(body)

    def let(self, var_name: str, value: object) -> Expr:
        """A name for `value` as it is now. A condition on it can prove an index safe; one on memory cannot."""
        expr = promote.convert(value)
        var = variable(var_name, expr.type, "loop", (expr.lo, expr.hi))
        self.emit(Let(var, expr, origin=_here()))
        return var

    def allocate(self, dtype: object, shape: object, name: str = "buf", scope: str | None = None) -> BufferVar:
        """Unwritten memory that lasts to the end of the block. In a kernel it is "local" unless it is "shared"."""
        memory = known_scope(scope or ("local" if self._launch else "global"))
        if self._launch and memory not in KERNEL_SCOPES:
            raise DefinitionError(
                f"a kernel cannot allocate {memory} memory.", "Allocate it before the thread extents."
            )
        buffer = DeclaredBuffer(str(name), dtypes.parse(dtype), to_shape(shape, name), memory)
        self.emit(Allocate(buffer, origin=_here()))
        return BufferVar(self, buffer)

    def buffer_ptr(self, buf: DeclaredBuffer) -> BufferVar:
        """Index one of the buffers that `te.extern` or an intrinsic hands you."""
        if not isinstance(buf, DeclaredBuffer):
            raise DefinitionError(
                f"buffer_ptr needs a buffer, not `{buf!r:.60}`.", "Use the `ins` and `outs` of te.extern."
            )
        return BufferVar(self, buf)

    def scope_attr(self, node: object, attr_key: str, value: object) -> None:
        """`scope_attr(thread, "thread_extent", n)`: the rest of the block is a kernel, run by `n` of that thread."""
        if attr_key != "thread_extent" or not isinstance(node, IterVar) or node.thread_tag not in THREAD_TAGS:
            raise DefinitionError(
                f"scope_attr cannot set {attr_key!r} on `{node}`.",
                'It sets "thread_extent" on a blockIdx or threadIdx. For a virtual thread, write an unrolled loop.',
            )
        tag, extent, scope = node.thread_tag, promote.to_index(value, "a thread's extent"), self._scopes[-1]
        if not is_static(extent):
            raise DefinitionError(f"the extent of {tag}, `{extent}`, must be known from the arguments' shapes.")
        if self._launch is None:
            start = len(scope)
            while start and isinstance(last := scope[start - 1], Allocate) and last.buffer.scope != "global":
                start -= 1
            self._launch = _OpenKernel(scope, start, _here())
        thread = self._launch.threads.setdefault(tag, Thread(tag, loop_variable(tag, extent), extent, _here()))
        if thread.extent is not extent:
            raise DefinitionError(
                f"{tag} already has the extent {thread.extent} in this kernel, so it cannot have {extent}.",
                "To start another kernel, put each inside `with ib.new_scope():`.",
            )
        self._launch.counters[node.var] = thread.var

    def barrier(self) -> None:
        """Make every thread of the block wait here, and then see what the others wrote."""
        self.emit(Barrier(origin=_here()))

    def atomic_add(self, element: object, value: object) -> Expr:
        """Add to an element such as `counts[i]`, with no other thread in between. It returns what was there."""
        return self._atomic("add", element, value)

    def atomic_max(self, element: object, value: object) -> Expr:
        """As `atomic_add`, keeping the larger."""
        return self._atomic("max", element, value)

    def atomic_min(self, element: object, value: object) -> Expr:
        """As `atomic_add`, keeping the smaller."""
        return self._atomic("min", element, value)

    def _atomic(self, operator: str, element: object, value: object) -> Expr:
        name = f"atomic_{operator}"
        if not isinstance(element, Load) or not isinstance(element.source, DeclaredBuffer):
            raise DefinitionError(
                f"`{name}` needs an element of a buffer, not `{element!r:.60}`.", f"Write ib.{name}(counts[i], 1)."
            )
        _check_word(name, element.type)
        place = window(element.source, element.source.offset(element.args), [index.ONE], [index.ONE], "rw")
        return self.let(
            "old", builtin_call(f"atomic.{operator}", element.type, place, promote.to_type(value, element.type))
        )

    def shuffle(self, value: object, lane: object) -> Expr:
        """The `value` of thread `lane` of this warp. All 32 of its threads must come here together."""
        return self._shuffle("shuffle", value, lane)

    def shuffle_down(self, value: object, distance: object) -> Expr:
        """The `value` of the thread that far above this one in the warp, or its own if there is none."""
        return self._shuffle("shuffle_down", value, distance)

    def shuffle_up(self, value: object, distance: object) -> Expr:
        """The `value` of the thread that far below this one in the warp, or its own if there is none."""
        return self._shuffle("shuffle_up", value, distance)

    def shuffle_xor(self, value: object, mask: object) -> Expr:
        """The `value` of the thread whose lane differs from this one's in the bits of `mask`."""
        return self._shuffle("shuffle_xor", value, mask)

    def _shuffle(self, name: str, value: object, operand: object) -> Expr:
        data, lane = promote.to_data(value), promote.to_index(operand, f"the second operand of `{name}`")
        _check_word(name, data.type)
        if lane.hi < 0 or lane.lo >= builtins.WARP:
            raise DefinitionError(f"`{name}` was given {lane}, and a warp's lanes are 0 to {builtins.WARP - 1}.")
        lane = index.floormod(lane, index.number(builtins.WARP))
        return self.let("other", builtin_call(f"warp.{name}", data.type, data, lane))

    def likely(self, expr: object) -> Expr:
        """`expr` itself, as a condition."""
        return promote.to_condition(expr)


def create() -> IRBuilder:
    """A builder with no statements yet."""
    return IRBuilder()
