"""The language: tensors, schedules and their step log, intrinsics and hand-written IR."""

from tekit.dsl import axes, compute

__all__ = ["axes", "compute"]
