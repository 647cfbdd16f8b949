"""IR to IR, one module a pass, each opening with a before and after. `pipelines.py` lists them for each target."""
