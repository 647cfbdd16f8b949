"""The automatic scheduler's sketches for "opencl" and "sim". Start at `sketch.py`."""
