"""The language: tensors, schedules and their step log, intrinsics and hand-written IR."""
