"""A notebook or a script as a list of statements, and which of those the answers depend on."""

from __future__ import annotations

import ast
import codeop
import dis
import importlib.util
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

from tekit.errors import Location

SUFFIXES = (".ipynb", ".py")

# These magics only watch their code. Without them, its statements can be told apart.
_WATCHERS = re.compile(r"^[ \t]*%%(?:time|capture|prun)\b.*|^([ \t]*(?:[\w, ]+= *)?)%time +(?=[^\s-])", re.MULTILINE)
# An installer would change the environment that the whole class is marked in.
_INSTALLER = re.compile(r"\b(pip3?|conda|mamba|micromamba|uv|apt|apt-get)\b")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(frozen=True, eq=False)
class Statement:
    tree: ast.stmt
    code: CodeType
    location: Location
    reads: set[str]  # global names, here or in the functions that it defines
    binds: set[str]
    alters: set[str]  # as `table.append(1)` does; for a function, what a call of it may alter or bind

    @property
    def is_definition(self) -> bool:
        return isinstance(self.tree, _DEFINITIONS)

    @property
    def is_import(self) -> bool:
        return isinstance(self.tree, _IMPORTS)

    @property
    def is_opaque(self) -> bool:
        """Whether it runs code that is not in sight, and that may define anything."""
        is_magic = "get_ipython" in self.reads and "timeit" not in self.code.co_consts
        return self.is_import or is_magic or bool(self.reads & {"exec", "globals"})


def read(path: Path, name: str) -> tuple[list[Statement], list[str]]:
    """A file's statements, and a problem for each part that could not be read. `name` is the file's, for messages."""
    try:
        cells = _cells(path, name)
    except Exception as error:  # nbformat raises many kinds on a damaged file
        return [], [f"{name} cannot be read: {str(error).partition(chr(10))[0]:.120}"]
    statements: list[Statement] = []
    problems = []
    compiler = codeop.Compile()  # it remembers `from __future__ import`
    for file, text in cells.items():
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        # IPython drops blank lines at the top, which would shift the lines' numbers.
        plain = _WATCHERS.sub(r"\1", text)
        source = "\n" * plain[: len(plain) - len(plain.lstrip())].count("\n")
        try:
            source += TransformerManager().transform_cell(plain)
            for tree in ast.parse(source, file).body:
                code = compiler(ast.Module([_WithoutInstallers().visit(tree)], []), file, "exec")  # type: ignore[arg-type]
                statements.append(_described(tree, code, Location(file, tree.lineno)))
        except (SyntaxError, ValueError, RecursionError) as error:
            where = Location(file, getattr(error, "lineno", None) or 1)
            problems.append(f"{type(error).__name__}: {getattr(error, 'msg', error)}\n  {where}")
    return statements, problems


def _cells(path: Path, name: str) -> dict[str, str]:
    if path.suffix.lower() == ".py":
        return {name: importlib.util.decode_source(path.read_bytes())}
    notebook = nbformat.convert(nbformat.reader.reads(path.read_bytes()), 4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return {f"{name}, code cell {number}": source for number, source in enumerate(sources, 1)}


class _WithoutInstallers(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        text = ast.unparse(node)
        installs = text.startswith("get_ipython()") and "writefile" not in text and _INSTALLER.search(text)
        return ast.copy_location(ast.Pass(), node) if installs else node


def _described(tree: ast.stmt, code: CodeType, location: Location) -> Statement:
    reads = set(_names(code, "LOAD_NAME", "LOAD_GLOBAL"))
    binds = {each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_NAME", "STORE_GLOBAL")}
    alters = reads.intersection(_altered(tree)).union(_names(code, "STORE_GLOBAL"))
    return Statement(tree, code, location, reads, binds, alters)


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, *operations)


def _altered(tree: ast.stmt) -> Iterator[str]:
    """`a` in `a[0] = 1`, `a.b = 1` and `a.append(1)`."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=owner, ctx=ast.Store())
                | ast.Attribute(value=owner, ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
            ):
                while isinstance(owner, ast.Subscript | ast.Attribute):
                    owner = owner.value
                if isinstance(owner, ast.Name):
                    yield owner.id


def needed_for(names: Iterable[str], statements: Sequence[Statement]) -> set[Statement]:
    """The statements that bind or alter these names, and the names that those read, and so on."""
    imported = {name for each in statements if each.is_import for name in each.binds}
    functions = [each for each in statements if each.is_definition]
    effects = {each: set(each.binds) for each in statements}
    for each in statements:
        if not each.is_definition:
            called = [function for function in functions if function.binds & each.reads]
            effects[each] |= each.alters.union(*[function.alters for function in called]) - imported
    wanted, needed = set(names), set[Statement]()
    while more := {each for each in statements if each not in needed and effects[each] & wanted}:
        needed |= more
        wanted.update(*[each.reads for each in more])
    return needed
