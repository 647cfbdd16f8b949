"""Scalar expressions and hand-written IR, under the names of TVM 0.19's `tir`."""

from tekit.dsl import ir_builder, wmma
from tekit.dsl.axes import IterVar
from tekit.dsl.buffers import call_extern, call_packed, decl_buffer
from tekit.dsl.constructors import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    Call,
    Cast,
    Div,
    Evaluate,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    Select,
    SizeVar,
    Sub,
    Var,
)  # fmt: skip
from tekit.dsl.dot_products import best_dot_product, dot_product
from tekit.dsl.functions import *
from tekit.dsl.ir_builder import stmt_seq
from tekit.dsl.reducers import comm_reducer, max, min, sum
from tekit.dsl.wmma import tvm_fill_fragment, tvm_load_matrix_sync, tvm_mma_sync, tvm_store_matrix_sync
from tekit.ir.expr import Expr as PrimExpr
from tekit.ir.expr import Reduce
from tekit.ir.stmt import Buffer, Stmt
from tekit.passes.copy_intrinsics import copy_intrinsic
