"""Stands in for `topi` in a spawned process, until `tekit.classic` can answer the import itself."""

import importlib
import sys

importlib.import_module("tekit.classic")
del sys.modules[__name__]
importlib.import_module(__name__)
