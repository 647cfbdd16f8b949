"""A long run of the random trials, for example `python -m tests.fuzz cpu 0 5000 cpu sim`."""

import argparse
import collections
import sys
import traceback

from tests.fuzz.trial import KINDS, trial

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=KINDS)
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("targets", nargs="+")
options = parser.parse_args()

tally = collections.Counter()
for seed in range(options.first, options.first + options.count):
    try:
        tally["right" if trial(options.kind, seed, options.targets) else "refused"] += 1
    except Exception as error:
        tally["wrong" if isinstance(error, AssertionError) else "failed"] += 1
        place = traceback.extract_tb(error.__traceback__)[-1]
        print(
            seed, type(error).__name__, f"{place.name}:{place.lineno}", " ".join(str(error).split())[:200], flush=True
        )
print(dict(tally))
sys.exit(bool(tally["wrong"] or tally["failed"]))
