"""Rows for the GPU tests."""

import numpy as np


def create_normal(row_count, query_count, width, seed=0):
    rows = np.random.default_rng(seed).standard_normal((row_count + query_count, width), np.float32)
    return rows[:row_count], rows[row_count:]


def create_clusters(row_count, width, spread=0.05, rank=None):
    """Twelve clusters, near a subspace of this `rank`."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((12, rank or width))[rng.integers(12, size=row_count)]
    rows += spread * rng.standard_normal(rows.shape)
    if rank:
        rows = rows @ rng.standard_normal((rank, width)) + 1e-3 * rng.standard_normal((row_count, width))
    return rows.astype(np.float32)
