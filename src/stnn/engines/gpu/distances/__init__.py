"""Twins of the metrics' exact functions, in Triton. Each takes `(query, row, options)` and a block of pairs at once."""
