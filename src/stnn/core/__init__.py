"""Results, threads, sampling and device arrays, which every other layer uses."""
