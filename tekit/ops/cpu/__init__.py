"""The few operators with a CPU schedule of their own. Importing a module registers its rule with `ops.schedule`."""

from tekit.ops.cpu import attention, sliding, winograd
