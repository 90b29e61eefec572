"""A missing value never passes as another value, whichever library holds it."""

import datetime
import decimal

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import stnn
from stnn.validation.values import find_missing, is_missing, to_numpy


def encode_dictionary(values, **options):
    return pa.array(values).dictionary_encode(**options)


def wrap_in_extension(storage):
    return pa.ExtensionArray.from_storage(pa.opaque(storage.type, "type", "vendor"), storage)


def fill_nulls(values):
    return [values[0] if value is None else value for value in values]


ARROW_ARRAYS = {
    "primitive": pa.array,
    "dictionary": encode_dictionary,
    "dictionary with a null value": lambda values: encode_dictionary(values, null_encoding="encode"),
    "run-end encoded": lambda values: pc.run_end_encode(pa.array(values)),
    "run-end encoded dictionary": lambda values: pa.RunEndEncodedArray.from_arrays(
        [1, 2, 3], encode_dictionary(values)
    ),
    "extension of a dictionary": lambda values: wrap_in_extension(encode_dictionary(values)),
    "extension of a null value": lambda values: wrap_in_extension(encode_dictionary(values, null_encoding="encode")),
    "union": lambda values: pa.UnionArray.from_sparse(pa.array([0, 0, 0], pa.int8()), [pa.array(values)]),
}
COLUMNS = {
    **{f"arrow {name}": make for name, make in ARROW_ARRAYS.items()},
    **{
        f"chunked {name}": lambda values, make=make: pa.chunked_array([make(values)[:1], make(values)[1:]])
        for name, make in ARROW_ARRAYS.items()
    },
    "narwhals": lambda values: narwhals.from_native(pa.chunked_array([encode_dictionary(values)]), series_only=True),
    "pandas nullable": lambda values: pd.Series(pd.array(values)),
    "pandas array": pd.array,
    "pandas categorical": lambda values: pd.Series(pd.Categorical(values)),
    "pandas index": pd.CategoricalIndex,
    "pandas sparse": lambda values: pd.Series(pd.arrays.SparseArray(values, fill_value=np.nan)),
    "pandas arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(encode_dictionary(values))),
    "polars": pl.Series,
    "masked": lambda values: np.ma.array(fill_nulls(values), mask=[value is None for value in values]),
    "list of masked": lambda values: [np.ma.masked if value is None else value for value in values],
    "list of NaN": lambda values: [np.nan if value is None else value for value in values],
}


@pytest.mark.filterwarnings("ignore:Warning. converting a masked element")
@pytest.mark.parametrize("make_column", COLUMNS.values(), ids=COLUMNS)
class TestColumns:
    @pytest.mark.parametrize("values", [[1, None, 2], [0.5, None, 2.0], [True, None, False], ["a", None, "b"]])
    def test_to_numpy_keeps_nulls(self, make_column, values):
        first, null, last = to_numpy(make_column(values))
        assert (first, is_missing(null), last) == (values[0], True, values[2])
        assert to_numpy(make_column(fill_nulls(values))).tolist() == fill_nulls(values)

    def test_null_in_query_raises(self, make_column):
        column = make_column([1, None, 2])
        for queries in (column, [column]):
            with pytest.raises(ValueError, match=r"Q has .*(NaN|missing|masked).* at row 0, column 1"):
                stnn.search(np.eye(3), queries, 1)

    @pytest.mark.parametrize("values", [[1, None, 2], ["a", None, "b"]])
    def test_null_in_groups_raises(self, make_column, values):
        index, column = stnn.Index(np.eye(3), groups=fill_nulls(values)), make_column(values)
        with pytest.raises(ValueError, match=r"groups has .* at position 1"):
            stnn.Index(np.eye(3), groups=column)
        with pytest.raises(ValueError, match=r"groups has .* at position 1"):
            index.add(np.eye(3), column)
        with pytest.raises(ValueError, match=r"query_groups has .* at position 1"):
            index.search(np.eye(3), 1, query_groups=column, match="same")

    def test_null_in_mask_raises(self, make_column):
        with pytest.raises(ValueError, match="where has a missing value at position 1"):
            stnn.search(np.eye(3), k=1, where=make_column([True, None, False]))

    def test_null_in_radii_raises(self, make_column):
        with pytest.raises(ValueError, match="radius has a missing value at position 1"):
            stnn.Index(np.eye(3)).search_radius(np.eye(3), make_column([1, None, 2]))


FRAMES = {
    **{f"table {name}": pa.table({"e": make([1, None, 2])}) for name, make in ARROW_ARRAYS.items()},
    "record batch": pa.record_batch({"e": encode_dictionary([1, None, 2])}),
    "table from pandas": pa.Table.from_pandas(pd.DataFrame({"e": pd.Categorical([1, None, 2])})),
    "narwhals": narwhals.from_native(pa.table({"e": encode_dictionary([1, None, 2])})),
    **{name: pd.DataFrame({"e": make([1, None, 2])}) for name, make in COLUMNS.items() if name.startswith("pandas")},
    **{
        f"polars {dtype}": pl.DataFrame({"e": [1, None, 2]}).cast(dtype)
        for dtype in (pl.UInt8, pl.Int64, pl.Int128, pl.Float32, pl.Boolean, pl.Decimal(5, 1))
    },
    "decimal": pa.table({"e": [decimal.Decimal(1), None, decimal.Decimal(2)]}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_null_in_frame_raises_with_row_and_column(frame):
    index = stnn.Index([[0]])
    for call in (stnn.Index, index.add, lambda queries: index.search(queries, 1)):
        with pytest.raises(ValueError, match=r"(NaN|missing value) at row 1, column 'e'"):
            call(frame)


def test_to_numpy_keeps_nulls_of_table():
    table = pa.table({"a": encode_dictionary([1, None, 2]), "b": [3, 4, 5]})
    assert to_numpy(table).tolist() == [[1, 3], [None, 4], [2, 5]]


@pytest.mark.parametrize("other", [[3, 4], [True, False], [0.5, 1.5], ["a", "b"]])
@pytest.mark.parametrize("values", [[1, None], [True, None], ["a", None]])
@pytest.mark.parametrize("name", [name for name in COLUMNS if name.startswith(("pandas", "polars"))])
def test_to_numpy_keeps_nulls_of_mixed_frame(name, values, other):
    library = pl if name == "polars" else pd
    cells = to_numpy(library.DataFrame({"a": COLUMNS[name](values), "b": other}))
    assert find_missing(cells).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize("make_column", [pd.Series, pl.Series, pa.array, encode_dictionary])
def test_null_date_in_groups_raises(make_column):
    dates = [datetime.datetime(2020, 1, 1), None, datetime.datetime(2020, 1, 2)]
    with pytest.raises(ValueError, match=r"groups has .* at position 1"):
        stnn.Index(np.eye(3), groups=make_column(dates))


@pytest.mark.parametrize(
    "rows", [pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)), pl.Series([{"a": 1, "b": 2}, None])]
)
def test_null_row_of_nested_series_raises(rows):
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        stnn.Index(rows)


@pytest.mark.parametrize(("metric", "key"), [("euclidean", "w"), ("seuclidean", "V")])
def test_null_in_metric_params_raises(metric, key):
    with pytest.raises(ValueError, match="finite real numbers"):
        stnn.Index(np.eye(3), metric, metric_params={key: pa.chunked_array([encode_dictionary([1, None, 2])])})
