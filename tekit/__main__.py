"""`python -m tekit`, for where pip's scripts are not on the path."""

import sys

from tekit.cli import main

if __name__ == "__main__":
    sys.exit(main())
