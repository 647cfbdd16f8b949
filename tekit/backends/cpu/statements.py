"""Statements as LLVM functions: the entry, which calls one for each loop nest, and one for each parallel loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from tekit.backends.cpu import memory, polls
from tekit.backends.cpu.arithmetic import IN_MEMORY, IN_REGISTER, is_signed
from tekit.backends.cpu.expressions import ExpressionWriter
from tekit.backends.cpu.frames import FIRST, LAST, WORKER, Field, Frame, LlvmModule
from tekit.backends.cpu.memory import Address
from tekit.backends.cpu.optimizer import wants_optimizer
from tekit.backends.cpu.ssa import Builder, Value, constant, type_of
from tekit.errors import Location
from tekit.ir import index
from tekit.ir.dtypes import FLOATS, size_of
from tekit.ir.expr import Call, Checked, Const, Expr, Select, Text, Var, Window
from tekit.ir.stmt import Allocate, Body, Buffer, Evaluate, For, If, Let, Prefetch, Stmt, Store, While
from tekit.ir.visit import accessed, children, walk
from tekit.passes.pipelines import LARGEST_ON_STACK

_STACK = 1 << 16  # bytes for one function; a worker's whole stack may be as small as 512 KiB
_FREE_TO_CLEAR = 32
_LONGEST_BLOCK = 256  # statements


class FunctionWriter(ExpressionWriter):
    """Writes one function. What it does not define itself, it asks of the function that calls it."""

    def __init__(
        self, module: LlvmModule, caller: FunctionWriter | None, is_task: bool = False, is_plain: bool = False
    ) -> None:
        super().__init__(Builder(module.machine, module.declarations), is_plain)
        self.module, self.caller, self.is_task = module, caller, is_task
        self.frame = Frame(self.code)
        self.names: dict[Var | Buffer, Value] = {}
        self.stack_left = _STACK
        self.location: Location | None = None

    # Where things are

    def outside(self, thing: Var | Buffer | Field) -> Value:
        """Fetch something that the caller has."""
        assert self.caller
        return self.frame.capture(self.caller.find(thing), thing.name)

    def find(self, thing: Var | Buffer | Field) -> Value:
        if not isinstance(thing, Field) and thing in self.names:
            return self.names[thing]
        if thing not in self.frame.taken:
            value = self.frame.taken[thing] = self.outside(thing)
            if isinstance(thing, Buffer):
                self.frame.buffers.add(value.name)
        return self.frame.taken[thing]

    def variable(self, var: Var) -> Value:
        return self.find(var)

    def pointer(self, buffer: Buffer) -> Value:
        return self.find(buffer)

    def allocate(self, buffer: Buffer, reuses: Buffer | None) -> Value:
        size, frame = buffer.bytes, self.frame
        if isinstance(size, Const) and size.value <= min(LARGEST_ON_STACK, self.stack_left):
            self.stack_left -= max(size.value, 0)
            self.on_stack.add(buffer)
            pointer = self.code.allocate(f"[{max(int(buffer.size), 1)} x {IN_MEMORY[buffer.dtype]}]", buffer.name)
            # LLVM must not carry the last step's values round the loop. A hand-written counter that is read
            # before it is written gets 0, since LLVM may make anything of a branch on poison.
            filler = constant(0, "i8") if size.value <= _FREE_TO_CLEAR else Value("poison", "i8")
            clear = pointer, filler, constant(max(size.value, 0)), constant(0, "i1")
            self.code.effect(self.code.call("llvm.memset.p0.i64", "void", *clear))
            self.code.wrote(buffer)
            return pointer
        self.on_stack.discard(buffer)
        slot = self.module.arena.slot_of(buffer, reuses, self.is_task).number
        if (key := ("slot", slot)) not in frame.taken:
            layout = self.find(Field.LAYOUT)
            offset = frame.word(layout, slot + 1, "i64")
            if self.is_task:
                own = frame.fetch(f"mul {frame.word(layout, 0, 'i64')}, {WORKER.name}", "i64")
                offset = frame.fetch(f"add {offset}, {own.name}", "i64")
            frame.taken[key] = frame.fetch(f"getelementptr i8, {self.find(Field.ARENA)}, {offset}", "ptr", buffer.name)
            frame.buffers.add(frame.taken[key].name)
        return frame.taken[key]

    # Statements

    def write(self, body: Body) -> None:
        """A body, at whose end its `Let`s and `Allocate`s are over."""
        hidden = {each: self.names.get(each) for each in [_introduces(stmt) for stmt in body] if each is not None}
        varying, done = self.varying, self.done
        for count, stmt in enumerate(body, 1):
            self.statement(stmt)
            if count % _LONGEST_BLOCK == 0:  # LLVM's time grows as the square of a block's length. This never returns.
                self.code.return_if(self.code.binary("icmp eq", LAST, -count))
        for each, value in hidden.items():
            if value is None:
                del self.names[each]
            else:
                self.names[each] = value
        self.varying, self.done = varying, done
        if hidden:
            self.bindings += 1

    def statement(self, stmt: Stmt) -> None:
        code, self.done, self.location = self.code, [{}], stmt.origin.location
        match stmt:
            case Store(buffer, indices, value):
                self._store(buffer, indices, value)
            case For(var, extent, "vectorized", body):
                self.lane, self.lanes, self.varying = var, int(extent), frozenset([var])
                self.write(body)
                self.lane, self.lanes, self.varying = None, 1, frozenset()
            case For(kind="parallel") if not self.is_task:
                self._launch(stmt)
            case For(_, extent):
                self.loop(stmt, constant(0), self.value(extent), extent.lo > 0)
            case While(condition, body):
                code.repeat(lambda: self._poll_and_test(condition), lambda: self.write(body), self._written(body))
            case If():
                self._if(stmt)
            case Let(var, value):
                self.names[var] = self.value(value)
                self.bindings += 1
                self.varying = self.varying | {var} if self.varies(value) else self.varying - {var}
            case Allocate(buffer, reuses):
                self.names[buffer] = self.allocate(buffer, reuses)
            case Evaluate(value):
                self.value(value)
            case Prefetch(buffer, indices):
                address = self.place(self.footprints.of(buffer, indices, None))
                where = code.offset(address.base, IN_MEMORY[buffer.dtype], address.start)
                code.effect(code.call("llvm.prefetch.p0", "void", where, *[constant(n, "i32") for n in (0, 3, 1)]))
            case _:
                self.write(children(stmt))

    def _store(self, buffer: Buffer, indices: tuple[Expr, ...], value: Expr) -> None:
        code, result = self.code, self.value(value)
        address = self.address(buffer, indices)
        if address.lanes == 1 and (result.lanes > 1 or self.mask):  # every lane writes to the one element
            address = Address(address.memory, address.dtype, address.base, address.start, (0,) * self.lanes)
        is_blend = isinstance(value, Select) and self.varies(value.args[0]) and address.memory is buffer
        memory.store(
            code, address, code.spread(result, address.lanes), self.mask, is_blend and buffer not in self.on_stack
        )

    def _if(self, stmt: If) -> None:
        code, condition = self.code, stmt.condition
        if not self.varies(condition):
            code.branch(self.value(condition), lambda: self.write(stmt.body), lambda: self.write(stmt.otherwise))
            return
        shared, rest = self.split_by_lane(condition)
        if shared is not index.TRUE and not stmt.otherwise:
            self._if(If(shared, (If(rest, stmt.body, origin=stmt.origin),)))
            return
        taken = self.value(condition)
        with self.only(self.narrowed(taken)):
            self.write(stmt.body)
        if stmt.otherwise:
            with self.only(self.narrowed(code.binary("xor", taken, 1))):
                self.write(stmt.otherwise)

    def _written(self, body: Body) -> set[Hashable]:
        """The memory that may change while `body` runs."""
        statements = list(walk(body))
        stored = {stmt.buffer for stmt in statements if isinstance(stmt, Store)}
        return {*stored, *self.registers, *(accessed(body)[1] if self.module.has_calls else ())}

    def loop(self, loop: For, first: Value, end: Value, surely_runs: bool) -> None:
        code = self.code
        if not surely_runs:
            code.branch(code.binary("icmp slt", first, end), lambda: self.loop(loop, first, end, True))
            return
        homes = {footprint: self.place(footprint) for footprint in loop.registers}
        for footprint, home in homes.items():  # LLVM turns a stack slot that is only ever used whole into a register
            type = type_of(IN_MEMORY[home.dtype], home.lanes)
            self.registers[footprint] = code.allocate(type, footprint.buffer.name)
            memory.store(code, self.locate(footprint), memory.load(code, home))
        with self._counting(loop, first, end) as counter:
            self.names[loop.var] = counter
            self.write(loop.body)
        self.names.pop(loop.var, None)
        for footprint, home in homes.items():
            memory.store(code, home, memory.load(code, self.locate(footprint)))
            del self.registers[footprint]

    # Polls

    def poll(self) -> None:
        """Return if the call has failed or been cancelled. The load is volatile, so LLVM may not hoist it."""
        status = self.code.here(f"load volatile i64, {self.find(Field.STATUS)}", "i64")
        self.code.return_if(self.code.binary("icmp ne", status, 0))

    def _poll_and_test(self, condition: Expr) -> Value:
        self.poll()
        return self.value(condition)

    @contextmanager
    def _counting(self, loop: For, first: Value, end: Value) -> Iterator[Value]:
        """The counter of a loop that polls as often as `polls.py` says."""
        code, name, written = self.code, loop.var.name, self._written(loop.body)
        period = polls.steps_between_polls(loop, is_nested=any(scope.is_loop for scope in code.scopes))
        if period is None or period == 1:
            with code.loop(name, first, end, written) as counter:
                if period == 1:
                    self.poll()
                yield counter
            return
        rounded_up = code.binary("add", code.binary("sub", end, first), period - 1)
        with code.loop("strip", constant(0), code.binary("udiv", rounded_up, period), written) as strip:
            self.poll()
            start = code.binary("add", first, code.binary("mul", strip, period))
            steps = code.intrinsic("llvm.smin", code.binary("sub", end, start), constant(period))
            with code.loop(name, start, code.binary("add", start, steps), written) as counter:
                yield counter

    # Other functions

    def outline(
        self,
        name: str,
        body: Body,
        write: Callable[[FunctionWriter], None],
        run: Callable[[Value, Value], str],
        is_task: bool,
    ) -> None:
        """Have `write` make a function of `body`, and call it with the text that `run(function, closure)` gives."""
        code = self.code
        callee = FunctionWriter(self.module, self, is_task, wants_optimizer(body, is_task))
        write(callee)
        symbol = self.module.define(callee.frame, name, callee.is_plain)
        closure = code.closure(len(callee.frame.captured))
        for number, value in enumerate(callee.frame.captured):
            code.effect(f"store {value}, {code.here(f'getelementptr i64, {closure}, i64 {number}', 'ptr')}")
        code.effect(run(Value(f"@{symbol}", "ptr"), closure))
        for buffer in self._written(body):
            code.wrote(buffer)
        self.poll()

    def _launch(self, loop: For) -> None:
        self.module.is_parallel = True
        steps, threads, launcher = self.value(loop.extent), self.find(Field.THREADS), self.find(Field.LAUNCHER)
        self.outline(
            loop.origin.stage or "task",
            (loop,),
            lambda callee: callee.loop(loop, FIRST, LAST, loop.extent.lo > 0),
            lambda task, closure: f"call void {launcher.name}({task}, {closure}, {steps}, {threads})",
            is_task=True,
        )

    # Faults and calls

    def _site(self, node: Checked | Call) -> int:
        self.module.sites.append((node, self.location))
        return len(self.module.sites)

    def _report(self, site: int, value: Value) -> None:
        """Of several threads that fail, the first has its say."""
        code, status = self.code, self.find(Field.STATUS)
        swap = code.here(f"cmpxchg {status}, i64 0, i64 {site} monotonic monotonic", "{ i64, i1 }")
        first = code.here(f"extractvalue {swap}, 1", "i1")
        code.branch(first, lambda: code.effect(f"store {value}, {code.offset(status, 'i64', 1)}"))

    def fail_if(self, failed: Value, node: Checked, value: Value) -> None:
        code = self.code

        def report() -> None:
            culprit = code.lane(value, value.lanes - 1)
            for lane in reversed(range(value.lanes - 1)):
                culprit = code.select(code.lane(failed, lane), code.lane(value, lane), culprit)
            self._report(self._site(node), self._word(culprit, node.type))

        code.return_if(code.any(failed), report)

    def _word(self, value: Value, type: str) -> Value:
        """A number as it passes to and from Python: a 64-bit integer or float."""
        return (
            self.code.convert("fpext", value, "double")
            if type in FLOATS
            else self.code.resize(value, "i64", is_signed(type))
        )

    def call(self, node: Call) -> Value:
        """The function gets the words that `calls.py` describes, and returns whether it failed."""
        code, site = self.code, self._site(node)

        def table(column: int) -> Value:
            return code.here(
                f"load i64, {code.offset(self.find(Field.EXTERNS), 'i64', 3 * (site - 1) + column)}", "i64"
            )

        self.poll()
        words = [constant(0), self.find(Field.STATUS), table(2)]
        for arg in node.args:
            if isinstance(arg, Window):
                words += self._window(arg)
            elif not isinstance(arg, Text):
                words.append(self._word(self.value(arg), arg.type))
        block = code.closure(len(words))
        for number, word in enumerate(words):
            code.effect(f"store {word}, {code.offset(block, 'i64', number)}")

        def jump(address: Value) -> Value:
            return code.here(f"call i32 {code.convert('inttoptr', address, 'ptr').name}({block})", "i32")

        def report() -> None:
            code.branch(code.binary("icmp ne", explainer := table(1), 0), lambda: jump(explainer))
            self._report(site, constant(0))

        failed = jump(table(0))
        for arg in node.args:
            if isinstance(arg, Window):
                code.wrote(arg.source)
        code.return_if(code.binary("icmp ne", failed, 0), report)
        return self.from_word(code.here(f"load i64, {block}", "i64"), node.type)

    def _window(self, window: Window) -> list[Value]:
        buffer, code = window.source, self.code
        words = [code.offset(self.pointer(buffer), IN_MEMORY[buffer.dtype], self.value(window.offset))]
        rest = index.sub(buffer.size, window.offset)
        for extent, stride in zip(window.shape or [rest], window.strides or [index.ONE], strict=True):
            words.append(self.value(index.maximum(extent, index.ZERO)))
            words.append(self.value(index.scale(stride, size_of(buffer.dtype))))
        return words

    def from_word(self, word: Value, type: str) -> Value:
        code, kind = self.code, IN_REGISTER[type]
        return (
            code.convert("fptrunc", code.convert("bitcast", word, "double"), kind)
            if type in FLOATS
            else code.resize(word, kind)
        )


def _introduces(stmt: Stmt) -> Var | Buffer | None:
    return stmt.var if isinstance(stmt, Let) else stmt.buffer if isinstance(stmt, Allocate) else None
