"""Use each back end and view where Python can write nothing outside the temporary folder."""

import os
import sys
import tempfile

SCRATCH = tempfile.gettempdir()


def read_only(event, args):
    """Fail as a read-only disk would, which file modes cannot make it do for root."""
    writes = event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(args[0], int) and not os.path.abspath(args[0]).startswith((SCRATCH, "/dev/")):
        raise PermissionError(13, "Read-only file system", args[0])


if __name__ == "__main__":
    sys.addaudithook(read_only)
    import tekit
    from tekit import viz
    from tests.survival.programs import TARGETS, every_view, row_sums

    assert all(tekit.verify(*row_sums(target, (5, 8))).exact for target in TARGETS)
    assert all(every_view(*row_sums("cpu", (5, 8))))
    assert viz.scaling({"sums": lambda size: row_sums("cpu", (size, 8))[:2]}, [4]).svg()
    print("survived")
