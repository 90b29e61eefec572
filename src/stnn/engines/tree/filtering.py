"""Preparing a tree for the filters of a large batch, so that queries skip excluded rows in bulk."""

import numpy as np

from stnn.core.results import WORKING_BYTES, Array
from stnn.engines.base import Request
from stnn.engines.tree.nodes import Tree, build_tree, compute_boxes
from stnn.engines.tree.points import Embedding, allocate_columns

NO_GROUP_BOXES = np.empty(0)

_SAMPLE_SIZE = 256
# Building costs as much per row as a search spends on skipping this many excluded rows.
_BUILD_COST = 6
# An unfiltered query tests about this many rows beyond its k.
_EXTRA_ROWS = 4
_ROWS_PER_QUERY_FOR_BOXES = 1000
# A tree's peak memory during its build.
_BYTES_PER_COORDINATE, _BYTES_PER_ROW = 9, 20


def _sample_values(values: Array) -> Array:
    return values[np.arange(_SAMPLE_SIZE) * 0x9E3779B1 % len(values)]


def build_filtered_tree(tree: Tree, rows: Array, embedding: Embedding, leaf_size: int, request: Request) -> Tree:
    """Return a tree of the allowed rows, split by group under `same_group`, or `tree` if that is cheaper."""
    row_filter = request.row_filter
    is_grouped = bool(row_filter.same_group and row_filter.query_groups.size)
    if not is_grouped and not row_filter.allowed.size:
        return tree
    allowed_fraction = (
        max(float(_sample_values(row_filter.allowed).sum()), 0.1) / _SAMPLE_SIZE if row_filter.allowed.size else 1.0
    )
    matching_fraction = 1.0
    if is_grouped:
        pairs = _sample_values(row_filter.row_groups)[:, None] == _sample_values(row_filter.query_groups)[:32]
        matching_fraction = max(float(pairs.sum()), 0.5) / pairs.size
    skipped_count = (
        len(request.limits) * (request.mode.k + _EXTRA_ROWS) * (1 / (allowed_fraction * matching_fraction) - 1)
    )
    if skipped_count < _BUILD_COST * allowed_fraction * len(rows):
        return tree
    count = np.count_nonzero(row_filter.allowed) if row_filter.allowed.size else len(rows)
    if count * (_BYTES_PER_COORDINATE * (len(tree.columns) + is_grouped) + _BYTES_PER_ROW) > WORKING_BYTES:
        return tree
    # A tree needs a row. The search still applies the mask, so an extra one does no harm.
    row_indices = np.flatnonzero(row_filter.allowed) if row_filter.allowed.size else None
    row_indices = np.zeros(1, np.int64) if row_indices is not None and not row_indices.size else row_indices
    return build_tree(
        rows, embedding, leaf_size, request.threads, row_indices, row_filter.row_groups if is_grouped else None
    )


def create_group_boxes(tree: Tree, request: Request) -> Array:
    """Return the lowest and highest group of each branch, if there are enough queries to amortize them."""
    count = len(tree.rows)
    if not request.row_filter.query_groups.size or len(request.limits) * _ROWS_PER_QUERY_FOR_BOXES < count:
        return NO_GROUP_BOXES
    groups = allocate_columns(1, count)
    groups[0, :count] = request.row_filter.row_groups[tree.rows]
    return compute_boxes(groups, tree.branches, request.threads)[0].ravel()
