"""The simulator: runs any lowered program in NumPy, finds its faults, and records and counts its accesses."""

from tekit.backends.sim.cards import CARDS, Card
from tekit.backends.sim.counts import Counts, Estimate
from tekit.backends.sim.faults import SimFault
from tekit.backends.sim.models import Model
from tekit.backends.sim.target import compile_program, simulate
from tekit.backends.sim.tracing import Trace, trace
