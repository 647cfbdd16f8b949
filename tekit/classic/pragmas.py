"""The pragmas that TVM's code generator acts on. `tvm.build` runs this pass; give it to `tekit.build` in `passes`."""

from __future__ import annotations

from tekit import ir
from tekit.classic import imported_llvm

# They tell TVM's threads when to start, which steps to take and when to wait. Here each parallel loop starts its
# threads and waits for them all, and its steps are independent, so none of that can change a result.
THREAD_POOL = ("parallel_launch_point", "parallel_stride_pattern", "parallel_barrier_when_finish")
IMPORT = "import_llvm"


def apply_pragmas(program: ir.Program) -> ir.Program:
    """Link the calls of functions that "import_llvm" defines, and drop the pragmas of TVM's thread pool."""
    known = (*THREAD_POOL, IMPORT)
    pragmas = [stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Pragma) and stmt.name in known]
    if not pragmas:
        return program
    libraries = [
        (imported_llvm.load(pragma.value, pragma.origin.location), pragma.origin.location)
        for pragma in pragmas
        if pragma.name == IMPORT
    ]

    def linked(node: ir.Expr) -> ir.Expr | None:
        for library, location in libraries:  # wherever a pragma stands, the whole program can call its functions
            if isinstance(node, ir.Call) and node.name in library.signatures:
                return imported_llvm.bind(node, library, location)
        return None

    program = ir.transform(
        program, lambda stmt: stmt.body if isinstance(stmt, ir.Pragma) and stmt.name in known else None
    )
    return ir.transform_expressions(program, linked)
