"""Whole pretrained networks at batch 1, against ONNX Runtime.

The models are exported on first use, into the folder TEKIT_MODELS or else build/models.
`python -m benchmarks.networks` prints each one's error, and the time and peak memory of loading it in a new process.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Race, Table, random, settings, timed
from benchmarks.scripts.export_network import MODELS

SCRIPTS = Path(__file__).parent / "scripts"
TOKENS, PADDING = 128, 28


def path_of(name: str) -> Path:
    folder = Path(os.environ.get("TEKIT_MODELS") or Path(__file__).parents[1] / "build/models")
    if not (folder / f"{name}.onnx").exists():
        subprocess.run([sys.executable, SCRIPTS / "export_network.py", folder, name], check=True, stdout=sys.stderr)
    return folder / f"{name}.onnx"


def session_and_inputs(name: str) -> tuple[Any, dict[str, Any]]:
    """ONNX Runtime with all its optimizations, and an image of noise or a padded sentence of random tokens."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = settings.threads, 3
    session = onnxruntime.InferenceSession(path_of(name), options, providers=["CPUExecutionProvider"])
    inputs = {
        "x": random(1, 3, 224, 224),
        "input_ids": np.random.default_rng(0).integers(1000, 30000, (1, TOKENS)),
        "attention_mask": (np.arange(TOKENS)[None] < TOKENS - PADDING).astype("int64"),
        "token_type_ids": np.zeros((1, TOKENS), "int64"),
    }
    return session, {each.name: inputs[each.name] for each in session.get_inputs()}


def race(name: str, winograd: bool = False) -> Race:
    import tekit.onnx

    session, inputs = session_and_inputs(name)
    net = tekit.onnx.load(path_of(name), {key: array.shape for key, array in inputs.items()}, winograd=winograd)
    theirs = timed("ONNX Runtime", lambda: session.run(None, inputs))
    return Race(timed("tekit", lambda: net.run(inputs)), [theirs], session.run(None, inputs))


TABLES = [
    Table("whole networks", {name: partial(race, name) for name in MODELS}, mean_goal=1.2, each_goal=0.95),
    Table(
        "whole networks, with Winograd",
        {name: partial(race, name, winograd=True) for name in MODELS if name.startswith("ResNet")},
        each_goal=1.5,
    ),
]


def loaded(library: str, name: str, inputs: Path) -> dict[str, Any]:
    command = [sys.executable, SCRIPTS / "load_network.py", library, path_of(name), inputs, str(settings.threads)]
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def main() -> None:
    import tempfile

    settings.threads = os.cpu_count() or 1
    print("| Model | Error | Import, load | Load | Peak memory | ONNX Runtime's |\n|---|---:|---:|---:|---:|---:|")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(inputs := Path(folder, "inputs.npz"), **session_and_inputs(name)[1])
            ours, theirs = (loaded(library, name, inputs) for library in ("tekit", "onnxruntime"))
        error = np.abs(np.subtract(ours["output"], theirs["output"])).max() / np.abs(theirs["output"]).max()
        times = f"{ours['import'] + ours['load']:.1f} s | {ours['load']:.1f} s"
        print(f"| {name} | {error:.0e} | {times} | {ours['peak']:.0f} MB | {theirs['peak']:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
