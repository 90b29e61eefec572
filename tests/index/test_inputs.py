import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stnn
from stnn.validation.rows import read_rows
from tests.reference import assert_same_bits

BIG = 2**53 + 1
FORMS = {
    "list": lambda values: values.tolist(),
    "tuple of rows": tuple,
    "fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "reversed": lambda values: values[::-1].copy()[::-1],
    "big-endian": lambda values: values.astype(">f8"),
    "unaligned": lambda values: np.frombuffer(b"." + values.tobytes(), offset=1).reshape(values.shape),
    "object": lambda values: values.astype(object),
    "unmasked": np.ma.array,
    "pandas": pd.DataFrame,
    "pandas mixed": lambda values: pd.DataFrame(values).astype({0: "int64", 1: "uint8", 2: "float32"}),
    "pandas nullable": lambda values: pd.DataFrame(values).astype({0: "Int64", 1: "Float32", 2: object}),
    "polars": pl.DataFrame,
    "polars mixed": lambda values: pl.DataFrame(values).cast(
        {"column_0": pl.UInt64, "column_1": pl.Int64, "column_2": pl.Int128, "column_3": pl.Decimal(5, 1)}
    ),
    **{name: lambda values, name=name: values.astype(name) for name in ("f2", "f4", "g", "i1", "u2", "i8", "u8")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_values_gives_the_same_bits(data, form):
    X, Q = data[0][:30], data[1][:5]
    assert_same_bits(stnn.search(FORMS[form](X), FORMS[form](Q), 3), stnn.search(X, Q, 3))


def test_queries_are_never_cast_down():
    assert stnn.search(np.array([[0], [1]], np.int8), [[0.75]], 1).distances.tolist() == [[0.25]]


def test_narrow_types_are_kept():
    assert stnn.Index(np.ones((2, 2), bool)).rows.dtype == bool
    assert stnn.Index(pd.DataFrame({"a": np.ones(2, "f4"), "b": [True, False]})).rows.dtype == np.float32


def with_cell(value, dtype):
    values = np.zeros((3, 2), dtype)
    values[2, 1] = value
    return values


FAULTS = [
    ("NaN", with_cell(np.nan, "f2")),
    ("NaN", with_cell(np.nan, ">f2")),
    ("NaN", with_cell(np.nan, "f4")),
    ("NaN", with_cell(np.nan, object)),
    ("infinity", with_cell(-np.inf, "f2")),
    ("infinity", with_cell(np.inf, "f8").tolist()),
    ("masked", np.ma.masked_equal(with_cell(1, "f8"), 1)),
    ("masked", list(np.ma.masked_equal(with_cell(1, "f8"), 1))),
    ("complex", with_cell(1j, complex)),
    ("complex", [[0, 0], [0, 0], [0, 1j]]),
    ("text", [[0, 0], [0, 0], [0, "1"]]),
    ("missing", [[0, 0], [0, 0], [0, None]]),
    ("duration", with_cell(np.timedelta64(1, "Y"), object)),
    ("cannot hold", with_cell(BIG, "i8")),
    ("cannot hold", with_cell(2**64 - 1, "u8")),
    ("cannot hold", [[0.5, 0], [0, 0], [0, BIG]]),
    ("cannot hold", [[0, 0], [0, 0], [0, 10**400]]),
    ("cannot hold", [[0, 0], [0, 0], [0, decimal.Decimal(BIG)]]),
]


@pytest.mark.parametrize(("cause", "values"), FAULTS)
def test_a_bad_value_is_rejected_by_cause_row_and_column(cause, values):
    index = stnn.Index(np.zeros((2, 2)))
    for call, name in ((stnn.Index, "X"), (index.add, "X"), (lambda Q: index.search(Q, 1), "Q")):
        with pytest.raises(ValueError, match=f"{name} has .*{cause}.* at row 2, column 1"):
            call(values)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("cause", "column", "row"),
    [
        ("NaN", [0.0, np.nan], 1),
        ("NaN|missing", [0, None], 1),
        ("missing", [True, None], 1),
        ("cannot hold", [0, BIG], 1),
        ("text", ["1", "2"], 0),
        ("instead of a number", [datetime.date(2020, 1, 1)] * 2, 0),
        ("instead of a number", [datetime.datetime(2020, 1, 1)] * 2, 0),
        ("instead of a number", [[1.0], [2.0]], 0),
    ],
)
def test_a_bad_value_in_a_frame_is_rejected_by_column_name(library, cause, column, row):
    with pytest.raises(ValueError, match=f"({cause}).* at row {row}, column 'b'"):
        stnn.Index(library.DataFrame({"a": [0.5, 1.5], "b": column}))


def test_a_bad_value_deep_in_a_large_array_is_found():
    values = np.zeros((40_000, 32), np.float32)
    values[39_999, 31] = np.nan
    with pytest.raises(ValueError, match="row 39999, column 31"):
        read_rows(values, 2, copy=False)


def test_large_integers_that_float64_holds_are_accepted():
    assert stnn.search(np.array([[2**62], [-(2**63)]]), [[0]], 2).distances.tolist() == [[2.0**62, 2.0**63]]


def test_column_names_must_agree_where_both_sides_have_them():
    frame = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 3.0]})
    index, swapped = stnn.Index(frame), frame[["b", "a"]]
    for queries in (swapped, swapped.iloc[0], pl.DataFrame({"b": [1], "a": [2]})):
        with pytest.raises(ValueError, match="column 0 is 'b', but the index has 'a'"):
            index.search(queries, 1)
    for queries in (frame, frame.iloc[0], frame.to_numpy(), pl.DataFrame({"a": [0], "b": [2]})):
        assert index.search(queries, 1).indices[0, 0] == 0


@pytest.mark.parametrize(
    ("message", "X", "options"),
    [
        ("empty", np.empty((0, 2)), {}),
        ("empty", pd.DataFrame(), {}),
        ("no columns", np.empty((2, 0)), {}),
        ("must be 2-D", [1, 2], {}),
        ("must be 2-D", np.zeros((2, 2, 2)), {}),
        ("same length", [[1, 2], [3]], {}),
        ("3 columns, but the index has 2", np.eye(2), {"Q": np.eye(3)}),
        ("at least 1", np.eye(2), {"k": 0}),
        ("integer", np.eye(2), {"k": 1.0}),
        ("integer", np.eye(2), {"k": True}),
        ("only 1 rows", np.eye(2), {"k": 2}),
        ("n_jobs", np.eye(2), {"n_jobs": 0}),
        ("not NaN", np.eye(2), {"max_distance": np.nan}),
        ("there are 2 queries", np.eye(2), {"max_distance": [1, 2, 3]}),
        ("one bool per indexed row", np.eye(2), {"where": [0, 1]}),
        ("one bool per indexed row", np.eye(2), {"where": [True]}),
        ("groups=", np.eye(2), {"match": "same"}),
        ("'same' or 'other'", np.eye(2), {"groups": [1, 2], "query_groups": [1, 2]}),
        ("needs query_groups", np.eye(2), {"Q": np.eye(2), "groups": [1, 2], "match": "same"}),
        ("one label per row", np.eye(2), {"groups": [1]}),
        ("nan at position 1", np.eye(2), {"groups": [1, np.nan]}),
        ("None at position 1", np.eye(2), {"groups": ["a", None]}),
        ("are text", np.eye(2), {"groups": [1, 2], "query_groups": ["1", "2"], "match": "other"}),
    ],
)
def test_bad_shapes_and_options_are_rejected(message, X, options):
    with pytest.raises((TypeError, ValueError), match=message):
        stnn.search(X, **{"k": 1} | options)


def test_true_is_one_whatever_its_byte():
    flags = np.random.default_rng(0).random((50, 12)) < 0.5
    as_pillow_gives = (flags * np.uint8(255)).view(np.bool_)
    assert_same_bits(stnn.search(as_pillow_gives, as_pillow_gives, k=3), stnn.search(flags, flags, k=3))


def test_unnamed_columns_in_another_order_are_rejected():
    frame = pd.DataFrame(np.eye(3))
    for X, Q in ((frame, frame[[2, 1, 0]]), (frame[[2, 1, 0]], frame)):
        with pytest.raises(ValueError, match="column names"):
            stnn.search(X, Q, k=1)


def test_arrow_tables_are_checked_as_frames_are():
    table = pa.table({"a": [0.5, 2.0], "b": [1, 7]})
    assert stnn.search(table, table, k=1).indices.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="column names"):
        stnn.search(table, table.select(["b", "a"]), k=1)
    with pytest.raises(ValueError, match="cannot hold at row 1, column 'b'"):
        stnn.Index(pa.table({"a": [0.5, 2.0], "b": [1, 2**53 + 1]}))
