"""What every back end shares as a program runs: arrays, arguments, timing, interrupts and saved functions."""
