"""stnn against its peers: `python -m benchmarks --help` and `python -m benchmarks.sweep --help`."""
