"""A script that compiles a source as far as PoCL ever does, so that if the compiler aborts, only this process ends.

python rehearsal.py DEVICE OPTION... < kernels.cl
"""

import sys

if __name__ == "__main__":
    import pyopencl as cl

    _, name, *options = sys.argv
    device = next(each for platform in cl.get_platforms() for each in platform.get_devices() if each.name == name)
    # PoCL makes machine code only when it is asked for the binary, or at a launch.
    cl.Program(cl.Context([device]), sys.stdin.read()).build(options).get_info(cl.program_info.BINARIES)
