"""What TVM keeps in `te.schedule`."""

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Fuse, Split
from tekit.dsl.schedule import AutoInlineBroadcast, AutoInlineElemWise, AutoInlineInjective, Schedule, create_schedule
from tekit.dsl.stage import Stage
from tekit.lowering.planner import InferBound
