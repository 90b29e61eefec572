"""What users call."""

import math
import os
import time
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from stnn.core.device_arrays import is_tensor
from stnn.core.foreign_arrays import ForeignKind, is_foreign
from stnn.core.locks import LockPerProcess
from stnn.core.results import Array, Hits, Matrix, Neighbors
from stnn.core.threads import get_thread_count
from stnn.core.types import DataLike, MetricLike
from stnn.engines.base import SearchStats
from stnn.execution.batches import check_between_batches, iter_hit_batches, iter_neighbor_batches
from stnn.execution.memory import check_result_fits
from stnn.execution.on_device import TensorSearch
from stnn.execution.reports import NULL_STATS, Explanation, progress_bar
from stnn.execution.search import Search, prepare_segments
from stnn.filters import NO_FILTER, Filter
from stnn.index.single import search_single, search_single_radius
from stnn.index.threads import count_threads_for, count_values
from stnn.kernels.compiler.jit import check_jit_enabled
from stnn.metrics.table import canonical_name
from stnn.modes import RADIUS, Result, TopK
from stnn.planner.options import check_algorithm, resolve_device
from stnn.segments import (
    IndexConfig,
    Segment,
    append_segment,
    get_mapped_file,
    stack_segment_rows,
    verify_files,
)
from stnn.storage.mapped import MappedFile, watch_memmap
from stnn.validation.coordinates import check_coordinate_order
from stnn.validation.device import check_domain, fit_metric_to_rows, get_device, to_host
from stnn.validation.frames import get_column_names
from stnn.validation.groups import GroupEncoder
from stnn.validation.options import read_count, read_jobs, read_k, read_mask, read_match, read_metric_params, read_radii
from stnn.validation.rows import get_read_only_view, read_new_rows, read_queries, read_rows


def _run_search(search: Search, progress: bool) -> Result:
    hit_limit = check_result_fits(search)
    if hit_limit == math.inf and not progress:
        return search.run(0, search.count, NULL_STATS)
    with progress_bar(search.count, progress) as advance:
        return search.run(0, search.count, SearchStats(advance, hit_limit))


class Index:
    """Rows to search for exact nearest neighbors.

    An index is safe to share between threads, to fork and to pickle.

    Parameters
    ----------
    X : array-like, frame, sparse matrix or device array of shape (n_rows, n_features)
        The rows. They are copied, unless they are an `np.memmap` opened with mode "r".
    metric : str or callable, default="euclidean"
        The name of a distance, or a function of two rows.
    p : float, optional
        The exponent of the Minkowski distance.
    metric_params : dict, optional
        The metric's own options. What they leave out is estimated from `X`.
    algorithm : {"auto", "brute", "kd_tree", "stnnfr"}, default="auto"
        All give the same results.
    algo_params : dict, optional
        The algorithm's own options.
    n_jobs : int, optional
        The number of threads. None uses every core that the process may use, within threadpoolctl's limits.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to search. None follows the arrays, and "auto" takes a GPU that supports the other options, if any.
    groups : array-like of shape (n_rows,), optional
        One label per row, for searches with `match`.
    copy : bool, default=True
        False lets the index hold `X` itself, which must then never change.

    Examples
    --------
    >>> index = stnn.Index([[1, 0], [0, 1], [1, 1]], metric="cosine")
    >>> index.search([[5, 4]], k=2).indices
    array([[2, 0]])
    """

    def __init__(
        self,
        X: DataLike,
        metric: MetricLike = "euclidean",
        *,
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        algo_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        groups: DataLike | None = None,
        copy: bool = True,
    ) -> None:
        check_jit_enabled()
        file, metric_params = watch_memmap(X, checksum=copy), read_metric_params(metric, metric_params)
        threads = count_threads_for(count_values(X), read_jobs(n_jobs))
        kind = ForeignKind.from_array(X) if is_foreign(X) else None
        rows_device = get_device(kind or X)
        X, device = to_host(X) if device == "cpu" else X, device or rows_device
        rows, columns = read_rows(X, threads, copy=copy, keep_zeros=canonical_name(metric) == "precomputed")
        config = IndexConfig(
            fit_metric_to_rows(metric, p, metric_params, rows), algorithm, dict(algo_params or {}), device
        )
        check_coordinate_order(metric, columns, "X")
        if config.metric.check:
            check_domain(config.metric.check, rows, "X")
        config = config._replace(
            device=resolve_device(algorithm, device, config.create_arguments(rows, threads), rows_device)
        )
        rows = to_host(rows) if config.device == "cpu" else rows
        check_algorithm(algorithm, config.device, config.create_arguments(rows, threads))
        labels, codes = (None, None) if groups is None else GroupEncoder.from_rows(groups, rows.shape[0])
        segment = Segment(config, rows, codes, 0, get_mapped_file(file, X, rows))
        segment.is_long_lived = copy
        self._initialize((segment,), columns, labels, n_jobs)
        self._foreign_kind = None if config.device == "cpu" else kind

    def _initialize(
        self,
        segments: tuple[Segment, ...],
        columns: tuple[Any, ...] | None,
        labels: GroupEncoder | None,
        n_jobs: int | None,
    ) -> None:
        self._segments, self._columns, self._labels, self.n_jobs = segments, columns, labels, n_jobs
        self._config, self._width = segments[0].config, int(segments[0].rows.shape[1])
        self._add_lock, self._foreign_kind = LockPerProcess(), None
        self._extras: dict[str, Any] = {}
        self._extras_file: MappedFile | None = None

    def __len__(self) -> int:
        return self._segments[-1].stop

    def __repr__(self) -> str:
        return f"<stnn.Index of {len(self):,} rows and {self._width:,} columns, metric={self.metric!r}>"

    @property
    def width(self) -> int:
        """The number of columns."""
        return self._width

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self), self._width

    @property
    def rows(self) -> Matrix:
        """The rows, read-only: an array or a CSR array. After `add` they may have to be copied."""
        return get_read_only_view(stack_segment_rows(self._segments))

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The column names, if the rows came from a frame."""
        return self._columns

    @property
    def groups(self) -> Array | None:
        """The label of each row, if the index has groups."""
        codes = [segment.groups for segment in self._segments if segment.groups is not None]
        return None if self._labels is None else self._labels.decode(np.concatenate(codes))

    @property
    def metric(self) -> str:
        """The metric's canonical name."""
        return self._config.metric.name

    @property
    def metric_params(self) -> dict[str, Any]:
        """The metric's options, with the values estimated from the rows."""
        options = self._config.metric.options
        return {
            name: get_read_only_view(value) if isinstance(value, np.ndarray) else value
            for name, value in options.items()
        }

    @property
    def extras(self) -> dict[str, Any]:
        """Arrays and JSON values that `save` keeps with the index."""
        if self._extras_file and self._extras:
            self._extras_file.check_unchanged()
        return self._extras

    @extras.setter
    def extras(self, extras: dict[str, Any]) -> None:
        self._extras = extras

    @property
    def n_jobs(self) -> int | None:
        """The number of threads, which may be set."""
        return self._n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        self._n_jobs = read_jobs(n_jobs)

    def search(
        self,
        Q: DataLike | None = None,
        k: int = 5,
        *,
        where: DataLike | None = None,
        query_groups: DataLike | None = None,
        match: str | None = None,
        max_distance: DataLike | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """Find the k nearest rows of each query.

        Parameters
        ----------
        Q : array-like, frame, sparse matrix or device array of shape (n_queries, n_features), optional
            The queries. None searches for every indexed row, itself left out.
        k : int, default=5
            The number of neighbors.
        where : array-like of bool of shape (n_rows,), optional
            Whether each indexed row may be returned.
        query_groups : array-like of shape (n_queries,), optional
            One label per query. Without `Q` they default to the rows' own.
        match : {"same", "other"}, optional
            Return only rows of the query's group, or only rows of other groups.
        max_distance : float or array-like of shape (n_queries,), optional
            An inclusive limit.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Neighbors
            `distances` and `indices` of shape (n_queries, k), in (distance, row) order. Where the filters leave fewer
            than k rows, the rest is padded with `inf` and `stnn.NO_ROW`.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> index.search([[1.0]], k=2)
        Neighbors(distances=array([[1., 2.]]), indices=array([[0, 1]]))
        >>> index.search(k=1, where=[True, False, True]).indices.ravel()
        array([2, 2, 0])
        """
        is_simple = where is None and query_groups is None and match is None and max_distance is None and not progress
        if is_simple and (found := search_single(self._segments, Q, k, self._n_jobs)):
            return found
        return _run_search(self._create_search(Q, k, max_distance, where, query_groups, match), progress)

    def search_radius(
        self,
        Q: DataLike | None = None,
        radius: DataLike | None = None,
        *,
        where: DataLike | None = None,
        query_groups: DataLike | None = None,
        match: str | None = None,
        progress: bool = False,
    ) -> Hits:
        """Find every row within a radius of each query.

        Parameters
        ----------
        Q, where, query_groups, match, progress
            As for `search`.
        radius : float or array-like of shape (n_queries,)
            The inclusive limit.

        Returns
        -------
        Hits
            Query i owns `indptr[i]:indptr[i + 1]` of `indices` and `distances`, in (distance, row) order.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> index.search_radius([[0.0], [5.0]], 2.0)
        Hits(indptr=array([0, 1, 3]), indices=array([0, 2, 1]), distances=array([0., 1., 2.]))
        """
        is_simple = where is None and query_groups is None and match is None and not progress
        if is_simple and (hits := search_single_radius(self._segments, Q, radius, self._n_jobs)):
            return hits
        return _run_search(self._create_search(Q, RADIUS, radius, where, query_groups, match), progress)

    def search_batches(
        self,
        Q: DataLike | None = None,
        k: int = 5,
        *,
        batch_size: int | None = None,
        where: DataLike | None = None,
        query_groups: DataLike | None = None,
        match: str | None = None,
        max_distance: DataLike | None = None,
        progress: bool = False,
    ) -> Iterator[tuple[slice, Neighbors]]:
        """Run `search` one batch of queries at a time.

        Parameters
        ----------
        Q, k, where, query_groups, match, max_distance, progress
            As for `search`.
        batch_size : int, optional
            The queries in a batch. By default a result takes about 32 MB.

        Returns
        -------
        iterator of (slice, Neighbors)
            Consecutive slices of the queries, and their results.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> [(span.start, found.indices.tolist()) for span, found in index.search_batches(k=1, batch_size=2)]
        [(0, [[1], [2]]), (2, [[1]])]
        """
        query_file = watch_memmap(Q)
        search = self._create_search(Q, k, max_distance, where, query_groups, match)
        batch_size = None if batch_size is None else read_count(batch_size, "batch_size")
        return check_between_batches(iter_neighbor_batches(search, batch_size, progress), query_file)

    def search_radius_batches(
        self,
        Q: DataLike | None = None,
        radius: DataLike | None = None,
        *,
        batch_size: int | None = None,
        where: DataLike | None = None,
        query_groups: DataLike | None = None,
        match: str | None = None,
        progress: bool = False,
    ) -> Iterator[tuple[slice, Hits]]:
        """Run `search_radius` one batch of queries at a time.

        Parameters
        ----------
        Q, radius, where, query_groups, match, progress
            As for `search_radius`.
        batch_size : int, optional
            The queries in a batch. By default the hits take about 32 MB.

        Returns
        -------
        iterator of (slice, Hits)
            Consecutive slices of the queries, and their hits.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> sum(len(hits.indices) for _, hits in index.search_radius_batches(radius=3.0))
        4
        """
        query_file = watch_memmap(Q)
        search = self._create_search(Q, RADIUS, radius, where, query_groups, match)
        batch_size = None if batch_size is None else read_count(batch_size, "batch_size")
        return check_between_batches(iter_hit_batches(search, batch_size, progress), query_file)

    def explain(
        self,
        Q: DataLike | None = None,
        k: int = 5,
        *,
        radius: DataLike | None = None,
        where: DataLike | None = None,
        query_groups: DataLike | None = None,
        match: str | None = None,
        max_distance: DataLike | None = None,
    ) -> Explanation:
        """Run a search, and report its work instead of its result.

        Parameters
        ----------
        Q, k, where, query_groups, match, max_distance
            As for `search`.
        radius : float or array-like of shape (n_queries,), optional
            Run `search_radius` instead.

        Returns
        -------
        Explanation
            The `engine`, the `seconds`, the `rounds` of the slowest query, and means per query: the rows `collected`
            and `verified`, and other `details`. It prints as a table.

        Examples
        --------
        >>> stnn.Index([[0.0], [3.0], [4.0]], algorithm="kd_tree").explain(k=1).engine
        'kd-tree'
        """
        started = time.perf_counter()
        if radius is not None and max_distance is not None:
            raise ValueError("Give either radius or max_distance, not both.")
        mode, limit = (k, max_distance) if radius is None else (RADIUS, radius)
        search = self._create_search(Q, mode, limit, where, query_groups, match)
        stats = SearchStats(None, check_result_fits(search), explaining=True)
        search.run(0, search.count, stats)
        seconds = time.perf_counter() - started
        return Explanation.from_stats(stats, list(search.engine_names), search.count, search.row_count, seconds)

    def _create_search(self, Q: Any, k: Any, limit: Any, where: Any, query_groups: Any, match: Any) -> Search:
        """Validate the arguments of a search. `k` is the user's, or `RADIUS`."""
        segments, queries, filters = self._segments, None, NO_FILTER
        count = segments[-1].stop
        threads = count_threads_for(count_values(Q) * count, self._n_jobs)
        if Q is not None:
            queries = read_queries(
                to_host(Q) if self._config.device == "cpu" else Q,
                self._width,
                self._columns,
                threads,
                self._config.metric.traits.precomputed,
                lazy=True,
            )
            count = queries.shape[0]
            self._check_coordinate_order(Q, "Q")
            if self._config.metric.check:
                check_domain(self._config.metric.check, queries, "Q")
        if where is not None:
            filters = Filter(read_mask(where, segments[-1].stop))
        if match is not None or query_groups is not None:
            same_group = read_match(match)
            if self._labels is None:
                raise ValueError("match needs the group of each row: make the index with groups=.")
            if query_groups is not None:
                codes = self._labels.encode_queries(query_groups, count)
            elif Q is None:
                codes = np.concatenate([segment.groups for segment in segments if segment.groups is not None])
            else:
                raise ValueError("match needs query_groups, one label per query.")
            filters = filters._replace(query_groups=codes, same_group=same_group)
        if k is RADIUS:
            limits = read_radii(limit, count, "radius")
        else:
            limits = math.inf if limit is None else read_radii(limit, count, "max_distance")
        mode = RADIUS if k is RADIUS else TopK(read_k(k, segments[-1].stop - (Q is None)))
        model = (
            (self._foreign_kind or segments[0].rows) if Q is None else ForeignKind.from_array(Q) if is_foreign(Q) else Q
        )
        if type(model) is np.ndarray or not (is_tensor(model) or get_device(model)):
            return Search(segments, queries, limits, filters, threads, mode)
        search = TensorSearch(segments, queries, limits, filters, threads, mode)
        search.model, search.device = model, search.device or get_device(model)
        return search

    def _check_coordinate_order(self, data: Any, name: str) -> None:
        if self._width == 2 and type(data) is not np.ndarray:
            metric = self._config.metric
            check_coordinate_order(metric.options.get("func", metric.name), get_column_names(data), name)

    def add(self, X: DataLike, groups: DataLike | None = None) -> None:
        """Append rows, numbered from `len(index)`.

        Searches that have begun do not see them. What the metric estimated from the first rows stays as it is.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or device array of shape (n_new_rows, n_features)
            The rows.
        groups : array-like of shape (n_new_rows,), optional
            Their labels, if the index has groups.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> index.add([[9.0]])
        >>> index.search([8.0], k=1).indices
        array([[3]])
        """
        if self._config.metric.traits.precomputed:
            raise ValueError("An index of precomputed distances is a square matrix, so it cannot take more rows.")
        if groups is None and self._labels is not None:
            raise ValueError("The index has groups, so add needs groups too, one label per row.")
        if groups is not None and self._labels is None:
            raise ValueError("The index was made without groups, so add takes none.")
        file = watch_memmap(X)
        rows = read_new_rows(X, self._segments[0].rows, self._columns, get_thread_count(self._n_jobs))
        if not rows.shape[0]:
            return
        self._check_coordinate_order(X, "X")
        if self._config.metric.check:
            check_domain(self._config.metric.check, rows, "X")
        with self._add_lock.get():
            codes = None if self._labels is None else self._labels.encode_new_rows(groups, rows.shape[0])
            self._segments = append_segment(
                self._segments, Segment(self._config, rows, codes, len(self), get_mapped_file(file, X, rows))
            )

    def prepare(self, k: int = 5, queries: int = 1_000_000) -> None:
        """Build the search structures now. Otherwise searches build them when they pay.

        Parameters
        ----------
        k : int, default=5
            The number of neighbors to expect.
        queries : int, default=1_000_000
            The number of queries to expect.

        Examples
        --------
        >>> index = stnn.Index([[0.0], [3.0], [4.0]])
        >>> index.prepare(k=2)
        """
        k, queries = read_count(k, "k"), read_count(queries, "queries")
        prepare_segments(self._segments, k, queries, get_thread_count(self._n_jobs))

    def save(self, path: str | os.PathLike[str], extras: dict[str, Any] | None = None) -> None:
        """Write the index to one file, atomically.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        extras : dict, optional
            Arrays or JSON values to keep with the index. The default is `self.extras`.

        Examples
        --------
        >>> stnn.Index([[0.0], [3.0]]).save("rows.stnn", {"names": ["a", "b"]})
        >>> stnn.Index.load("rows.stnn").extras["names"]
        ['a', 'b']
        """
        from stnn.index.saving import Contents, save_contents

        # New checksums must not cover rows that are damaged, as they may be after `load(verify=False)`.
        verify_files(self._segments)

        if self._config.device in (None, "cpu") and not self._segments[0].is_prepared:
            self.prepare()
        extras = self.extras if extras is None else extras
        save_contents(path, Contents(self._segments, self._columns, self._labels, self._n_jobs, extras))

    @classmethod
    def load(cls, path: str | os.PathLike[str], verify: bool = True, *, device: str | None = None) -> "Index":
        """Open a saved index, memory-mapped.

        Parameters
        ----------
        path : str or path-like
            A file from `save` or from `stnn index`.
        verify : bool, default=True
            False skips the checksum of the rows' values.
        device : {"cpu", "cuda", "cuda:N", "auto"}, optional
            As for `Index`.

        Returns
        -------
        Index
            The index, with its `extras`.

        Examples
        --------
        >>> stnn.Index([[0.0], [3.0]]).save("rows.stnn")
        >>> stnn.Index.load("rows.stnn").shape
        (2, 1)
        """
        from stnn.index.saving import load_contents

        index, contents = cls.__new__(cls), load_contents(path, verify, device)
        index._initialize(contents.segments, contents.columns, contents.labels, contents.n_jobs)
        index._extras, index._extras_file = contents.extras, contents.file
        return index

    def __copy__(self) -> "Index":
        # Segments never change, and sharing them keeps their files watched.
        clone = type(self).__new__(type(self))
        clone._initialize(self._segments, self._columns, deepcopy(self._labels), self._n_jobs)
        clone._extras, clone._extras_file = dict(self._extras), self._extras_file
        clone._foreign_kind = self._foreign_kind
        return clone

    def __getstate__(self) -> dict[str, Any]:
        from stnn.index.saving import Contents, describe

        verify_files(self._segments)
        return describe(Contents(self._segments, self._columns, self._labels, self._n_jobs, self.extras))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from stnn.index.saving import assemble

        contents = assemble(state)
        self._initialize(contents.segments, contents.columns, contents.labels, contents.n_jobs)
        self.extras = contents.extras


def search(
    X: DataLike,
    Q: DataLike | None = None,
    k: int = 5,
    *,
    where: DataLike | None = None,
    query_groups: DataLike | None = None,
    match: str | None = None,
    max_distance: DataLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Neighbors:
    """Find the k nearest rows of each query in one call, which keeps nothing and so need not copy `X`.

    Parameters
    ----------
    X : array-like, frame, sparse matrix or device array of shape (n_rows, n_features)
        The rows.
    Q, k, where, query_groups, match, max_distance, progress
        As for `Index.search`.
    **options
        Those of `Index`, such as `metric`, `groups`, `n_jobs` and `device`.

    Returns
    -------
    Neighbors
        As for `Index.search`.

    Examples
    --------
    >>> distances, indices = stnn.search([[0, 0], [3, 4], [6, 6]], [[0, 0]], k=2)
    >>> distances, indices
    (array([[0., 5.]]), array([[0, 1]]))
    """
    return Index(X, copy=False, **options).search(
        Q, k, where=where, query_groups=query_groups, match=match, max_distance=max_distance, progress=progress
    )
