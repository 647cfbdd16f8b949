"""Test inputs for a definition: `sizes` chooses its sizes, `uses` and `thresholds` study it, and `values` draws."""
