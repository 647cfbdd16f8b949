"""A schedule becomes a loop nest. Start at `program.py`, which names the three steps."""
