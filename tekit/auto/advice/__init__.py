"""Advice: what limits a schedule, and which calls would lift that limit. Start at `advising.py`."""
