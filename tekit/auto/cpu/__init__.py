"""The sketches of a CPU's schedules. Start at `sketch.py`."""
