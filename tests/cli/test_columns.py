"""Record numbers and pandas indexes never become features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stnn.cli.read import table

RNG = np.random.default_rng(0)
CODES = RNG.choice(900_000, 40, replace=False) + 100_000
MEASUREMENTS = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["x", "y"])


def write_with_column(index, name, values):
    frame = MEASUREMENTS.copy()
    frame.insert(index, name, values)
    frame.to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("index", "name", "values"),
    [
        (0, "biopsy", CODES),
        (0, "biopsy", np.r_[CODES[:37], CODES[:3]]),
        (2, "Sample code", CODES % 997),
        (1, "n", RNG.permutation(40)),
        (1, "n", RNG.permutation(70)[:40]),
        (1, "n", np.sort(CODES)),
    ],
    ids=["first column", "repeats", "name", "shuffled", "shuffled with gaps", "sorted"],
)
def test_possible_record_numbers_need_an_option(stnn, index, name, values):
    write_with_column(index, name, values)
    assert f"column {name!r} may hold record numbers" in stnn.fails("search t.csv")
    assert stnn("search t.csv --exclude", name).out == stnn("search t.csv --columns x,y").out
    assert "used 2 columns" in stnn("search t.csv --id", name).err
    assert "used 3 columns" in stnn("search t.csv --include", name).err


@pytest.mark.parametrize(
    ("index", "name", "values"),
    [(0, "age", RNG.integers(18, 90, 40)), (0, "year", RNG.integers(1900, 2020, 40)), (1, "income", CODES)],
)
def test_integer_measurements_are_used(stnn, index, name, values):
    write_with_column(index, name, values)
    assert "used 3 columns" in stnn("search t.csv").err


def test_a_table_of_counts_is_used(stnn):
    pd.DataFrame(CODES.reshape(10, 4)).to_csv("t.csv", index=False, header=False)
    assert "used 4 columns" in stnn("search t.csv --no-header").err


def test_chance_permutations_in_a_wide_table_are_measurements(stnn):
    counts = np.random.default_rng(0).poisson(3, (6, 2000))
    counts[:, 7] = [3, 1, 4, 2, 6, 5]
    pd.DataFrame(counts).add_prefix("gene").to_csv("t.csv", index=False)
    assert "used 2,000 columns" in stnn("search t.csv").err


def test_sample_codes_without_a_header_are_rejected(stnn):
    Path("t.csv").write_text(
        "842302,M,17.9,10.3\n842517,M,20.5,17.7\n84300903,M,19.6,21.2\n"
        "843786,B,12.4,15.7\n84358402,B,11.4,16.3\n844359,B,12.2,14.9\n"
    )
    line = "predict t.csv --no-header --target 1 -k 1"
    assert "column '0'" in stnn.fails(line)
    assert stnn(line, "--id", "0").column("prediction") == list("BMMBBB")


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_codes_that_are_mostly_digits_are_rejected(stnn, missing):
    write_with_column(1, "booking", ["PC 17", *CODES[1:]])
    message = stnn.fails("search t.csv --missing", missing)
    assert "'booking'" in message
    assert "--exclude" in message
    assert "--missing" not in message


@pytest.mark.parametrize(
    ("template", "reason"),
    [*((f"{{}}{unit}", "numbers with a unit") for unit in (".5 mm", "kg", " °C", " m/s", " m2")), ("{}th", "text")],
)
def test_numbers_with_a_unit_are_reported(stnn, template, reason):
    write_with_column(0, "length", [template.format(code % 50) for code in CODES])
    assert f"left out length ({reason}" in stnn("search t.csv").err


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
@pytest.mark.parametrize("index", [pd.Index(CODES), pd.Index(CODES + 0.25), pd.RangeIndex(500, 700, 5)])
def test_a_named_pandas_index_is_the_id(stnn, monkeypatch, name, index):
    frame = MEASUREMENTS.set_axis(index.rename("visit"))
    frame.to_parquet(name) if name == "t.parquet" else frame.to_feather(name)
    frame.to_csv("t.csv")
    monkeypatch.setattr(table, "BLOCK_ROWS", 16)
    assert stnn("search", name, name).out == stnn("search t.csv t.csv --id visit").out
    assert stnn("search --exclude visit", name).out == stnn("search t.csv --exclude visit").out
    assert "used 3 columns" in stnn("search --include visit", name).err


@pytest.mark.parametrize("index", [CODES / 7, pd.MultiIndex.from_arrays([CODES % 3, CODES % 5], names=["a", "b"])])
def test_other_pandas_indexes_are_left_out(stnn, index):
    MEASUREMENTS.set_axis(index).to_parquet("t.parquet")
    MEASUREMENTS.to_csv("t.csv", index=False)
    assert stnn("search t.parquet").out == stnn("search t.csv").out
