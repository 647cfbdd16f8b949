"""TVM downloads logs that others have tuned. tekit never reaches for the network, so it has none."""

from __future__ import annotations

from tekit.tune.results import Record


def load_reference_log(backend: str, model: str, workload_name: str) -> list[Record]:
    """No records, so `cfg.fallback_with_reference_log` leaves the template's own defaults."""
    return []
