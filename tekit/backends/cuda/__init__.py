"""CUDA source: `f.get_source("cuda")` is one .cu file, with a program's kernels and the launcher that runs them.

tekit only writes it. That takes no device and no CUDA toolkit.
"""

from tekit.backends.cuda.translation import source

__all__ = ["source"]
