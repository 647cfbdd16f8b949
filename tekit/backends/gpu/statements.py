"""Loops, conditions and named values as C. A kernel has these, and so has the host's code around its launch."""

from __future__ import annotations

from abc import abstractmethod

from tekit.backends.gpu.blocks import Block
from tekit.backends.gpu.expressions import ExpressionPrinter
from tekit.backends.gpu.spelling import PREFIX, SUM, Code, c_type
from tekit.ir.stmt import Body, Buffer, For, If, Let, Stmt, Store, While


def store_of(stmt: Stmt) -> Store | None:
    """The store that `stmt` is, on one lane or on several."""
    store = stmt.body[0] if isinstance(stmt, For) and stmt.kind == "vectorized" else stmt
    return store if isinstance(store, Store) else None


def function_text(comment: str, opening: str, params: list[str], lines: list[str]) -> str:
    """A function, with each parameter on a line of its own. `opening` ends in its name."""
    margin = " " * (len(opening.rpartition("\n")[2]) + 1)
    heading = f"{opening}(" + f",\n{margin}".join(params) + ")"
    return "\n".join([comment, heading, "{", *[f"    {line}" for line in lines], "}"])


class StatementWriter(ExpressionPrinter):
    """Writes the control flow of one function."""

    @abstractmethod
    def action(self, stmt: Stmt) -> None:
        """Write a statement that is no loop, condition or `Let`."""

    def before_each_step(self, loop: While) -> None:
        """Write what a `while` loop does ahead of its own test."""

    def body(self, body: Body) -> None:
        for stmt in body:
            self.blocks.origin = stmt.origin
            self.statement(stmt)
            store = store_of(stmt)
            self.forget(store.buffer if store else None)

    def forget(self, changed: Buffer | None = None) -> None:
        """Memory may change from here on: one buffer, or any."""
        block = self.blocks.stack[-1]
        block.passing.clear()
        block.loaded = {buffer: known for buffer, known in block.loaded.items() if changed not in (None, buffer)}

    def nested(self, body: Body) -> Block:
        with self.blocks.opened() as block:
            self.body(body)
        return block

    def statement(self, stmt: Stmt) -> None:
        blocks = self.blocks
        match stmt:
            case For() if not store_of(stmt):
                self.loop(stmt)
            case If(condition, then, otherwise):
                test = self.value(condition, "holds")
                self.forget()
                blocks.enclose(f"if ({test.text})", self.nested(then), self.nested(otherwise))
            case While():
                self.while_loop(stmt)
            case Let(var, value):
                self.being_named = value
                blocks.introduce(var, blocks.name(self.value_as(value, c_type(var)), var.name))
            case _:
                self.action(stmt)

    def loop(self, loop: For) -> None:
        blocks, stop = self.blocks, self.value(loop.extent)
        if loop.extent.reads:
            stop = blocks.name(stop, f"{loop.var.name}_stop")
        self.forget()
        scalar = c_type(loop.var)
        with blocks.names.borrowed(loop.var.name) as name, blocks.opened() as block:
            blocks.introduce(loop.var, Code(name, scalar))
            self.body(loop.body)
        blocks.enclose(f"for ({self.spelling.type(scalar)} {name} = 0; {name} < {stop.at(SUM)}; ++{name})", block)

    def while_loop(self, loop: While) -> None:
        with self.blocks.opened() as block:
            self.before_each_step(loop)
            self.blocks.write(f"if (!{self.value(loop.condition).at(PREFIX)}) break;")
            self.forget()
            self.body(loop.body)
        self.blocks.enclose("while (true)", block)
