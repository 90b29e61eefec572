"""The GPU engines against their targets, chunked PyTorch matmul plus `topk`, and stnn on the machine's CPUs.

python -m benchmarks.gpu [PATTERN ...]
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import stnn
from benchmarks.datasets import UnavailableError
from benchmarks.report import ReportRow, format_duration, print_row, print_summary
from stnn.core.device_arrays import to_host
from stnn.core.gpu_availability import check_device

if TYPE_CHECKING:
    from benchmarks.gpu_cases import Case

# PyTorch gets the best of these: scores in one chunk of queries. It is timed on at most TORCH_PAIRS, and scaled.
CHUNK_SCORES, TORCH_PAIRS = (1 << 27, 1 << 29, 1 << 31), 1 << 32
CHECKED_QUERIES = 32
MAX_RUNS, TIME_LIMIT = 50, 0.25
MASKED_SHARE = 0.1
_EXPONENTS = {"euclidean": 2, "cosine": 2, "manhattan": 1, "chebyshev": np.inf}


def measure_seconds(search: Callable[[], Any]) -> tuple[float, Any]:
    """The median time and the result, after a call that compiles and allocates."""
    import torch

    result, times = search(), []
    while len(times) < MAX_RUNS and sum(times) < TIME_LIMIT:
        del result
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = search()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times), result


def generate_rows(case: "Case") -> tuple[Any, Any]:
    import torch

    torch.manual_seed(0)
    points = case.create(case.row_count + case.query_count, case.width)
    return (points[: case.row_count], points[case.row_count :]) if case.query_count else (points, None)


def _create_mask(case: "Case") -> Any:
    return np.random.default_rng(0).random(case.row_count) < MASKED_SHARE if case.mode == "masked" else None


def create_search(case: "Case", X: Any, Q: Any) -> Callable[[], Any]:
    if case.mode == "from host":
        return functools.partial(stnn.search, to_host(X), to_host(Q), case.k, metric=case.metric, device="cuda")
    if case.mode == "with build":
        return functools.partial(stnn.search, X, Q, case.k, metric=case.metric)
    index = stnn.Index(X, case.metric, copy=False)
    index.prepare(case.k, case.query_count)
    if case.mode == "radius":
        return functools.partial(index.search_radius, Q, float(index.search(Q, case.k).distances[:, -1].median()))
    return functools.partial(index.search, Q, case.k, where=_create_mask(case))


def _compute_distances(case: "Case", X: Any, query: Any) -> Any:
    """In float64, and in the order of the metric's own."""
    import torch

    if not isinstance(X, torch.Tensor):
        X, query = X.astype(np.float64), query.astype(np.float64).toarray()
        return torch.tensor(-(X @ query) / np.sqrt(X.multiply(X).sum(axis=1)), device="cuda")
    embed = functools.partial(torch.nn.functional.normalize, dim=-1) if case.metric == "cosine" else lambda rows: rows
    differences = (embed(piece.double()) - embed(query.double()) for piece in X.split((1 << 26) // case.width))
    return torch.cat([torch.linalg.vector_norm(each, _EXPONENTS[case.metric], dim=1) for each in differences])


def count_wrong(case: "Case", X: Any, Q: Any, found: Any) -> int:
    """The checked queries that have a row beyond the true distance of its rank."""
    import torch

    wrong_count, mask = 0, _create_mask(case)
    for query in np.unique(np.linspace(0, (case.query_count or case.row_count) - 1, CHECKED_QUERIES, dtype=int)):
        distances = _compute_distances(case, X, (X if Q is None else Q)[query])
        if Q is None or mask is not None:
            distances[query if Q is None else torch.tensor(~mask, device="cuda")] = torch.inf
        rows = found.indices[slice(*found.indptr[query : query + 2]) if case.mode == "radius" else query]
        expected = distances.topk(len(rows), largest=False).values
        wrong_count += not torch.allclose(distances[torch.as_tensor(rows, device="cuda")], expected, 1e-11, 0)
    return wrong_count


def _search_torch(X: Any, squares: Any, Q: Any, k: int, chunk_size: int) -> list[Any]:
    import torch

    return [torch.addmm(squares, part, X.T, alpha=-2).topk(k, largest=False) for part in Q.split(chunk_size)]


def _measure_peer(case: "Case", peer: str, X: Any, Q: Any) -> float:
    import torch

    if peer == "CPU":
        search = functools.partial(stnn.search, k=case.k, metric=case.metric)
        X, Q = to_host(X), to_host(Q)
        return measure_seconds(lambda: search(X, Q))[0]
    queries = X if Q is None else Q
    timed, rows = queries[: TORCH_PAIRS // len(X)].to(getattr(torch, peer)), X.to(getattr(torch, peer))
    search = functools.partial(_search_torch, rows, X.square().sum(1).to(rows.dtype), timed, case.k + (Q is None))
    chunk_sizes = {min(len(timed), max(8, scores // len(X) // 8 * 8)) for scores in CHUNK_SCORES}
    return min(measure_seconds(functools.partial(search, size))[0] for size in chunk_sizes) * len(queries) / len(timed)


def run_case(case: "Case") -> Iterator[ReportRow]:
    X, Q = generate_rows(case)
    seconds, found = measure_seconds(create_search(case, X, Q))
    wrong_count = count_wrong(case, X, Q, found)
    del found
    name, measured, check = str(case), format_duration(seconds), f"{wrong_count} wrong"
    if case.target_seconds is not None:
        ratio = case.target_seconds / seconds
        yield ReportRow(
            name, measured, format_duration(case.target_seconds), ratio >= 1 and not wrong_count, check, ratio
        )
    elif not case.peers:
        yield ReportRow(name, measured, "", not wrong_count, check)
    for peer, target in case.peers.items():
        theirs = _measure_peer(case, peer, X, Q)
        # The CPU's target covers jobs that take it over a second.
        target = None if peer == "CPU" and theirs < 1 else target
        met = False if wrong_count else None if target is None else theirs / seconds >= target
        against = f"{peer} {format_duration(theirs)}; stnn {check}"
        yield ReportRow(name, measured, f"{target}x {peer}" if target else "", met, against, theirs / seconds)


def rows(settings: object = None, patterns: Sequence[str] = ("",)) -> Iterator[ReportRow]:
    try:
        check_device("cuda")
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(str(error)) from error
    import torch
    import triton

    from benchmarks.gpu_cases import CASES

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    for case in CASES:
        if any(pattern in str(case) for pattern in patterns):
            yield from run_case(case)


if __name__ == "__main__":
    results = []
    for row in rows(patterns=sys.argv[1:] or [""]):
        print_row(row)
        results.append(row)
    print_summary(results)
