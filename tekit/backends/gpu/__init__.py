"""The printer of GPU kernels. OpenCL C and CUDA C++ are its two dialects.

`translation` is the way in. A dialect is a `Spelling`, for types and operators, and a `KernelWriter`, for threads,
memory and vectors: see `opencl/dialect.py` and `cuda/dialect.py`.
"""
