"""The open blocks of a function's source, and the values that have names in each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tekit.backends.gpu.names import Identifiers
from tekit.backends.gpu.spelling import ATOM, Code, Spelling
from tekit.errors import LimitError
from tekit.ir.expr import Var
from tekit.ir.stmt import Buffer, Origin

MAX_LINES = 200_000
MAX_NESTING = 200  # OpenCL's compilers stop at 256


@dataclass(slots=True)
class Block:
    """What stands between two braces."""

    lines: list[str] = field(default_factory=list)
    names: dict[Var | Buffer, Code] = field(default_factory=dict)
    lasting: dict[object, Code] = field(default_factory=dict)  # values that no store can change
    passing: dict[object, Code] = field(default_factory=dict)  # values that are good for this statement only
    loaded: dict[Buffer, dict[str, Code]] = field(default_factory=dict)  # by their text, until the buffer is written


class Blocks:
    """The blocks around the statement being written, outermost first."""

    def __init__(self, spelling: Spelling, taken: Iterable[str] = ()) -> None:
        self.spelling = spelling
        self.stack = [Block()]
        self.names = Identifiers(spelling.reserved, taken)
        self.origin = Origin()
        self._written = 0

    def write(self, line: str) -> None:
        self.stack[-1].lines.append(line)
        self._written += 1
        if self._written > MAX_LINES or len(self.stack) > MAX_NESTING:
            raise LimitError(
                f"the {self.spelling.language} source of `{self.origin.stage}` would be more than {MAX_LINES:,} lines "
                f"long or {MAX_NESTING} blocks deep, which are tekit's limits.",
                "Unroll less, or inline fewer stages.",
                self.origin.location,
            )

    @contextmanager
    def opened(self) -> Iterator[Block]:
        """A new block. Its lines reach the source through `enclose`."""
        self.stack.append(Block())
        yield self.stack[-1]
        self.stack.pop()

    def enclose(self, heading: str, block: Block, otherwise: Block | None = None) -> None:
        lines = self.stack[-1].lines
        lines += [f"{heading} {{", *[f"    {line}" for line in block.lines]]
        if otherwise and otherwise.lines:
            lines += ["} else {", *[f"    {line}" for line in otherwise.lines]]
        lines.append("}")

    def introduce(self, var: Var, code: Code) -> None:
        if self.find(var) is not None:  # as after unrolling: what was worked out from its last value is stale
            for block in self.stack:
                block.lasting.clear()
        self.stack[-1].names[var] = code

    def find(self, thing: Var | Buffer) -> Code | None:
        return next((block.names[thing] for block in reversed(self.stack) if thing in block.names), None)

    def recall(self, key: object) -> Code | None:
        """A value that an open block has worked out, and that still holds."""
        for block in reversed(self.stack):
            if known := block.lasting.get(key) or block.passing.get(key):
                return known
        return None

    def name(self, code: Code, wanted: str) -> Code:
        """Give a value a name."""
        name = self.names.fresh(wanted)
        self.write(f"const {self.spelling.type_of(code)} {name} = {code.text};")
        return code._replace(text=name, binding=ATOM)
