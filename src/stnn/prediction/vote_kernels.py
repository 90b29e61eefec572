"""The kernels of `votes`.

They take a query's neighbors one run of equal distances at a time. Where k ends inside a run, all its `size` rows
share the `slots` that are left, so each counts `slots / size` times. The kernels multiply the nearer rows by `size`
instead of dividing, which keeps integer votes exact. A run is summed with compensation, and so rounded as a whole:
the order of its rows does not show in the result.
"""

from typing import NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array
from stnn.kernels.compiler.jit import inline, kernel, subroutine
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.prediction.neighborhoods import NO_TIE
from stnn.prediction.summands import FIRST_VALUE_COLUMN, WEIGHT_COLUMN
from stnn.prediction.weights import WeightedNeighbors, get_distance_weight, get_row_weight

_LOOKAHEAD = 48


class VoteResult(NamedTuple):
    winners: Array  # (queries, ks)
    probabilities: Array  # (queries, classes) of zeros, to fill if there is only one k; or empty


@inline
def _get_row(weighted: WeightedNeighbors, entry: int, values: Array) -> int:
    """Neighbors are scattered over the rows, so this also starts to fetch the value of a later one."""
    rows = pointer(weighted.rows, 0)
    prefetch(pointer(values, 0), rows[min(entry + _LOOKAHEAD, weighted.rows.size - 1)] * values.strides[0])
    return int(rows[entry])


@inline
def _get_entries(weighted: WeightedNeighbors, query: int) -> tuple[int, int]:
    """The query's first entry, and the start of its padding."""
    first, end = weighted.indptr[query], weighted.indptr[query + 1]
    while end > first and weighted.rows[end - 1] == NO_ROW:
        end -= 1
    return first, end


@inline
def _is_singleton(weighted: WeightedNeighbors, entry: int, end: int) -> bool:
    """Whether the run that starts at `entry` has length 1. The last entry of a query with a tie never starts a run."""
    distances = pointer(weighted.distances, entry)
    return bool(entry + 1 == end or distances[1] != distances[0])


@inline
def _skip_singletons(weighted: WeightedNeighbors, start: int, limit: int, end: int) -> int:
    """The first entry from `start` that begins a longer run, or `limit`."""
    while start < limit and _is_singleton(weighted, start, end):
        start += 1
    return start


@inline
def _get_weight(weighted: WeightedNeighbors, first: int, entry: int, row: int) -> float:
    return get_distance_weight(weighted, first, entry) * get_row_weight(weighted, row)


@inline
def _get_run(weighted: WeightedNeighbors, query: int, start: int, end: int) -> tuple[int, int, float]:
    """The end of the run at `start`, the row of `weighted.ties` that replaces it or `NO_TIE`, and its size."""
    stop, ties = start + 1, weighted.ties
    while stop < end and weighted.distances[stop] == weighted.distances[start]:
        stop += 1
    tie = ties.indices[query] if stop == end and ties.indices.size else NO_TIE
    return stop, tie, float(stop - start) if tie == NO_TIE else ties.sums[ties.indptr[tie]]


@inline
def _add_compensated(sums: Pointer, errors: Pointer, index: int, value: float) -> None:
    """Knuth's two-sum: `errors` accumulates what rounding drops from `sums`."""
    total = sums[index] + value
    added = total - sums[index]
    errors[index] += (sums[index] - (total - added)) + (value - added)
    sums[index] = total


@inline
def _pop_sum(sums: Pointer, errors: Pointer, index: int) -> float:
    total = sums[index] + errors[index]
    sums[index] = errors[index] = 0.0
    return float(total)


@inline
def _update_leader(leader: int, leader_votes: float, code: int, votes: float) -> tuple[int, float]:
    # `|` and `&` leave no branch to mispredict.
    ahead = (votes > leader_votes) | ((votes == leader_votes) & (code < leader))
    return code if ahead else leader, max(leader_votes, votes)


@subroutine
def _sum_classes(
    weighted: WeightedNeighbors, codes: Array, class_count: int, run: tuple[int, int, int], workspace: Array
) -> tuple[int, float]:
    """Write the run's classes to `workspace[1]`, and their weights by class to `workspace[2]`.

    Returns the number of those classes, and the total weight.
    """
    (start, stop, tie), ties, count, total = run, weighted.ties, 0, 0.0
    run_codes, sums = pointer(workspace, workspace.shape[1]), pointer(workspace, 2 * workspace.shape[1])
    if tie != NO_TIE:
        for entry in range(ties.indptr[tie], ties.indptr[tie + 1]):
            code = ties.columns[entry] - ties.first_column
            if ties.columns[entry] == WEIGHT_COLUMN:
                total = ties.sums[entry]
            elif 0 <= code < class_count:
                run_codes[count], sums[code] = code, ties.sums[entry]
                count += 1
        return count, total
    errors = pointer(workspace, 3 * workspace.shape[1])
    for entry in range(start, stop):
        row = _get_row(weighted, entry, codes)
        code, weight = int(codes[row]), get_row_weight(weighted, row)
        run_codes[count] = code
        count += (sums[code] == 0) & (weight > 0)
        _add_compensated(sums, errors, code, weight)
        _add_compensated(sums, errors, class_count, weight)
    for i in range(count):
        sums[int(run_codes[i])] = _pop_sum(sums, errors, int(run_codes[i]))
    return count, _pop_sum(sums, errors, class_count)


@kernel
def count_votes(
    weighted: WeightedNeighbors, codes: Array, class_count: int, ks: Array, workspace: Array, out: VoteResult
) -> None:
    """`workspace` is (4, over `class_count`) zeros."""
    vote_counts, row_codes, rows = pointer(workspace, 0), pointer(codes, 0), pointer(weighted.rows, 0)
    run_codes, run_sums = pointer(workspace, workspace.shape[1]), pointer(workspace, 2 * workspace.shape[1])
    is_unweighted = not weighted.by_distance and weighted.custom_weights.size + weighted.row_weights.size == 0
    for query in range(weighted.indptr.size - 1):
        first, end = _get_entries(weighted, query)
        # The entries before `start` are in `vote_counts`. The run at `start` is in `workspace` if `size` is not 0.
        start, leader, leader_votes, total = first, NO_ROW, 0.0, 0.0
        stop, size, run_class_count, run_total, weight = first, 0.0, 0, 0.0, 0.0
        scale, run_scale = 1.0, 0.0
        for setting in range(ks.size):
            limit = first + min(ks[setting], end - first)
            while start < limit:
                singletons_stop = _skip_singletons(weighted, start, limit, end)
                for entry in range(start, singletons_stop):
                    row = _get_row(weighted, entry, codes)
                    code, votes = (
                        int(row_codes[row]),
                        1.0 if is_unweighted else _get_weight(weighted, first, entry, row),
                    )
                    total, votes = total + votes, vote_counts[code] + votes
                    vote_counts[code] = votes
                    leader, leader_votes = _update_leader(leader, leader_votes, code, votes)
                if (start := singletons_stop) == limit:
                    break
                weight = get_distance_weight(weighted, first, start)
                if size == 0:
                    stop, tie, size = _get_run(weighted, query, start, end)
                    run_class_count, run_total = _sum_classes(
                        weighted, codes, class_count, (start, stop, tie), workspace
                    )
                if ks[setting] - (start - first) < size:
                    break
                for i in range(run_class_count):
                    code = int(run_codes[i])
                    vote_counts[code] += weight * run_sums[code]
                    run_sums[code] = 0.0
                    leader, leader_votes = _update_leader(leader, leader_votes, code, vote_counts[code])
                start, total, size, run_class_count = stop, total + weight * run_total, 0.0, 0
            scale, run_scale = (size, float(limit - start)) if start < limit else (1.0, 0.0)
            winner, max_votes = leader, leader_votes * scale
            for i in range(run_class_count):
                code = int(run_codes[i])
                votes = vote_counts[code] * scale + weight * (run_scale * run_sums[code])
                winner, max_votes = _update_leader(winner, max_votes, code, votes)
            out.winners[query, setting] = winner if max_votes > 0 else NO_ROW
        total = total * scale + weight * (run_scale * run_total)
        if out.probabilities.size and total > 0:
            for i in range(start - first + run_class_count):
                code = int(row_codes[rows[first + i]]) if first + i < start else int(run_codes[first + i - start])
                out.probabilities[query, code] = (
                    vote_counts[code] * scale + weight * (run_scale * run_sums[code])
                ) / total
        for entry in range(first, start):
            vote_counts[row_codes[rows[entry]]] = 0.0
        for i in range(run_class_count):
            run_sums[int(run_codes[i])] = 0.0


@subroutine
def _sum_targets(weighted: WeightedNeighbors, targets: Array, run: tuple[int, int, int], workspace: Array) -> float:
    """Write the run's weighted sum of each output to `workspace[1]`. Returns the total weight."""
    (start, stop, tie), ties, outputs = run, weighted.ties, targets.shape[1]
    sums, errors = pointer(workspace, workspace.shape[1]), pointer(workspace, 2 * workspace.shape[1])
    for output in range(outputs):
        sums[output] = 0.0
    if tie != NO_TIE:
        for entry in range(ties.indptr[tie] + 1, ties.indptr[tie + 1]):
            column = ties.columns[entry]
            sums[outputs if column == WEIGHT_COLUMN else column - FIRST_VALUE_COLUMN] = ties.sums[entry]
    for entry in range(start, stop if tie == NO_TIE else start):
        row = _get_row(weighted, entry, targets)
        weight = get_row_weight(weighted, row)
        for output in range(outputs):
            _add_compensated(sums, errors, output, weight * targets[row, output])
        _add_compensated(sums, errors, outputs, weight)
    for output in range(outputs):
        sums[output] = _pop_sum(sums, errors, output)
    return _pop_sum(sums, errors, outputs)


@kernel
def compute_means(weighted: WeightedNeighbors, targets: Array, ks: Array, workspace: Array, means: Array) -> None:
    """`workspace` is (3, over the number of outputs) zeros."""
    outputs, sums, run_sums = targets.shape[1], pointer(workspace, 0), pointer(workspace, workspace.shape[1])
    for query in range(weighted.indptr.size - 1):
        first, end = _get_entries(weighted, query)
        # The first output, often the only one, is summed in a register.
        start, total, first_sum = first, 0.0, 0.0
        stop, size, run_total, weight = first, 0.0, 0.0, 0.0
        for setting in range(ks.size):
            limit = first + min(ks[setting], end - first)
            while start < limit:
                weight = get_distance_weight(weighted, first, start)
                if _is_singleton(weighted, start, end):
                    row = _get_row(weighted, start, targets)
                    values, factor = pointer(targets, row * outputs), weight * get_row_weight(weighted, row)
                    start, total = start + 1, total + factor
                else:
                    if size == 0:
                        stop, tie, size = _get_run(weighted, query, start, end)
                        run_total = _sum_targets(weighted, targets, (start, stop, tie), workspace)
                    if ks[setting] - (start - first) < size:
                        break
                    values, factor = run_sums, weight
                    start, total, size = stop, total + weight * run_total, 0.0
                first_sum += factor * values[0]
                for output in range(1, outputs):
                    sums[output] += factor * values[output]
            if start < limit:
                # Within the first run, every k gives the same bits.
                run_scale = weight * (limit - start) if start > first else abs(np.sign(weight))
                sums[0], divisor = first_sum, total * size + run_scale * run_total
                for output in range(outputs):
                    numerator = sums[output] * size + run_scale * run_sums[output]
                    means[query, setting, output] = numerator / divisor if divisor != 0 else np.nan
                continue
            divisor = total if total != 0 else np.nan
            means[query, setting, 0] = first_sum / divisor
            for output in range(1, outputs):
                means[query, setting, output] = sums[output] / divisor
        for output in range(1, outputs):
            sums[output] = 0.0
