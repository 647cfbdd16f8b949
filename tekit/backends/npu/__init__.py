"""A simulated accelerator: scratchpads, DMA, a vector unit and a small matrix unit, with a model of its cycles."""

from tekit.backends.npu.environment import Environment
from tekit.backends.npu.timeline import Timeline
