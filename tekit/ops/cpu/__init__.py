"""The CPU's schedules. Importing a module registers its rules with `ops.schedule`."""

from tekit.ops.cpu import attention, convolution, generic, products, rows, sliding, summation, winograd
