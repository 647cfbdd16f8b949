"""These tests are TVM programs, so `import tvm` must find tekit."""

import tekit.classic  # noqa: F401
