"""The cost model, and the automatic scheduler that decides by it. Start at `scheduler.py`."""

from tekit.auto.model.costs import Cost, Estimate, Limit
from tekit.auto.model.estimate import estimate
from tekit.auto.model.processor import Processor
from tekit.auto.scheduler import Candidate, candidates, schedule, scheduler_for

__all__ = ["Candidate", "Cost", "Estimate", "Limit", "Processor", "candidates", "estimate", "schedule", "scheduler_for"]
