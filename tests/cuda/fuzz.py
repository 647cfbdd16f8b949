"""The GPU's random schedules as CUDA source, for example `python -m tests.cuda.fuzz 0 200`."""

import sys
from itertools import islice

import tekit
from tests.cuda.compilers import compile_all
from tests.fuzz.trial import compare, make


def trials(seeds, batch=25):
    """Compare each with NumPy, and return how many there were."""
    seeds, count = iter(seeds), 0
    while made := {seed: make("gpu", seed) for seed in islice(seeds, batch)}:
        functions = compile_all([tekit.lower(schedule, pipeline.args) for pipeline, schedule in made.values()])
        for function, (seed, (pipeline, _)) in zip(functions, made.items(), strict=True):
            try:
                compare(function, pipeline)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
            count += 1
    return count


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(trials(range(first, first + count)), "right")
