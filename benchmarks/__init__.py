"""tekit beside its peers: `python -m benchmarks [PATTERN]`."""
