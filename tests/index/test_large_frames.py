"""A large frame is converted a slice at a time, with the results and errors of converting it whole."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import stnn
from stnn.validation import rows
from tests.reference import assert_same_bits

FRAME_TYPES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=FRAME_TYPES)
def make_frame(request, monkeypatch):
    monkeypatch.setattr(rows, "_CONVERSION_BYTES", 1000)
    return FRAME_TYPES[request.param]


@pytest.fixture
def columns(rng):
    return {"a": rng.integers(9, size=300, dtype=np.uint8), "b": rng.random(300) < 0.5, "c": rng.random(300)}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sliced_queries_equal_array_queries(make_frame, columns, form):
    frame, values = make_frame(columns), np.column_stack(list(columns.values()))
    index = stnn.Index(form(values))
    assert_same_bits(index.search(frame, 3), index.search(values, 3))
    assert_same_bits(index.search_radius(frame, 0.1), index.search_radius(values, 0.1))
    batches = [result.indices for _, result in index.search_batches(frame, 3, batch_size=100)]
    np.testing.assert_array_equal(np.vstack(batches), index.search(values, 3).indices)


def test_sliced_rows_equal_array_rows(make_frame, columns):
    frame, values = make_frame(columns), np.column_stack(list(columns.values()))
    index = stnn.Index(frame)
    index.add(frame)
    np.testing.assert_array_equal(index.rows, np.vstack([values, values]), strict=True)


@pytest.mark.parametrize(
    ("value", "message"), [(np.inf, "infinity at row 250, column 'c'"), (-1, "-1 at row 250, column 2")]
)
def test_error_gives_row_in_whole_frame(make_frame, columns, value, message):
    columns["c"][250] = value
    with np.errstate(invalid="ignore"):
        frame, index = make_frame(columns), stnn.Index(np.ones((5, 3)), "hellinger")
    for call in (index.search_batches, index.add):
        with pytest.raises(ValueError, match=message):
            call(frame)


def test_frame_of_one_array_is_not_copied(monkeypatch, rng):
    monkeypatch.setattr(rows, "_CONVERSION_BYTES", 1000)
    values = rng.random((300, 3))
    assert np.shares_memory(stnn.Index(pd.DataFrame(values, copy=False), copy=False).rows, values)


@pytest.mark.parametrize("frame_type", ["pandas", "arrow"])
def test_mixed_queries_take_bounded_memory(frame_type, rng, monkeypatch):
    monkeypatch.setattr(rows, "_CONVERSION_BYTES", 1 << 20)
    row_count, width = 50_000, 50
    columns = {str(i): rng.integers(9, size=row_count, dtype=np.uint8) for i in range(width - 1)}
    frame, index = FRAME_TYPES[frame_type](columns | {"f": rng.random(row_count)}), stnn.Index(np.eye(width))
    index.search(frame, 1)  # Compiling allocates too.
    tracemalloc.start()
    try:
        index.search(frame, 1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < row_count * width * 8 / 2
