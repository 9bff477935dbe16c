"""Running a kernel: segments, threads, cancellation and Ctrl-C."""
