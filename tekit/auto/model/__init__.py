"""The static cost model of a CPU. Start at `estimate.py`."""
