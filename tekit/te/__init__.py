"""Tensor expressions and schedules, under the names of TVM 0.19's `te`."""

from tekit.dsl.axes import reduce_axis, size_var, thread_axis, var
from tekit.dsl.compute import compute, placeholder, tag_scope
from tekit.dsl.extern import ExternOp, extern
from tekit.dsl.functions import *
from tekit.dsl.instructions import decl_instruction
from tekit.dsl.intrinsics import TensorIntrin, decl_tensor_intrin
from tekit.dsl.reducers import comm_reducer, max, min, sum
from tekit.dsl.scan import ScanOp, scan
from tekit.dsl.schedule import Schedule, create_schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, TensorSlice
from tekit.te import schedule
