"""IR to IR, one module a pass."""
