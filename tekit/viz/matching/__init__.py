"""The matcher: a `Match` record drawn, in the explorer or alone."""
