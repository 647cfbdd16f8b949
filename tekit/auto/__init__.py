"""The cost model, and the automatic scheduler that decides by it."""

from tekit.auto.model.costs import Cost, Estimate, Limit
from tekit.auto.model.estimate import estimate
from tekit.auto.model.processor import Processor

__all__ = ["Cost", "Estimate", "Limit", "Processor", "estimate"]
