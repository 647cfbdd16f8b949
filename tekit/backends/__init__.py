"""Turn a lowered program into something that runs: on the CPU, through OpenCL, or on a simulator."""
