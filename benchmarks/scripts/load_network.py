"""Load and run a model in a process of its own, on Linux: `python load_network.py LIBRARY MODEL INPUTS THREADS`."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

library, model, arrays, threads = sys.argv[1:]
inputs = dict(np.load(arrays))
start = time.perf_counter()
if library == "tekit":
    import tekit.onnx

    imported = time.perf_counter()
    tekit.set_num_threads(int(threads))
    run = tekit.onnx.load(model, {name: array.shape for name, array in inputs.items()}).run
else:
    import onnxruntime

    imported = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(inputs):
        return session.run(None, inputs)


built = time.perf_counter()
for _ in range(3):
    (output,) = run(inputs)
# Unlike getrusage, this does not count what the parent had when it forked.
peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
print(json.dumps({"import": imported - start, "load": built - imported, "peak": peak, "output": output.tolist()}))
