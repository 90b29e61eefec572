"""Variants of a file give the same result as the original, or a message that names the cause."""

import bz2
import csv
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import io, sparse

from stnn.cli.read import delimited, memory, table

CLEAN = """name,age,weight,größe
Zoë,34,70.5,1.75
007,51,82.25,1.5
Müller,47,-1.5,2
NA,29,64.125,1.625
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SEARCH = "search -k 2 --id name"


def write(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture
def clean(stnn):
    return stnn(SEARCH, write(CLEAN, "clean.csv"), "clean.csv").out


SAVED = {
    "decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Visits, spring\n\n" + CLEAN,
    "padded title": "Visits,,,\n,,,\n" + CLEAN,
    "title with a line break": '"Visits\nin spring",,,\n' + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("007", "\n  \n,,,\n007") + "\n\n",
    "names": CLEAN.replace("name,age,weight,größe", " Name ,AGE,Weight , GRÖSSE"),
    "padding": CLEAN.replace(",", ", "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "R row names": "".join(f"r{i}," * bool(i) + line for i, line in enumerate(CLEAN.splitlines(True))),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_file_variants_give_the_same_result(stnn, clean, text):
    assert stnn(SEARCH, write(text), "clean.csv").out == clean
    assert stnn(SEARCH, "clean.csv", "t.csv").out == clean


def test_ids_round_trip(stnn, clean):
    assert stnn(SEARCH, "clean.csv").column("query")[::2] == ["Zoë", "007", "Müller", "NA"]


def test_compressed_files(stnn, clean):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    compressors = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    compressors["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
    for name in (
        "t.zip",
        *(write(compress(CLEAN.encode()), f"t.csv.{suffix}") for suffix, compress in compressors.items()),
    ):
        assert stnn(SEARCH, name, name).out == clean


def test_parquet_and_workbooks(stnn, clean):
    frame = pd.read_csv("clean.csv", dtype={"name": str}, keep_default_na=False)
    frame.astype({"name": "category"}).to_parquet("t.parquet", row_group_size=3)
    workbook = openpyxl.Workbook()
    workbook.active.append(["A cover sheet"])
    sheet = workbook.create_sheet("Visits")
    for row in ["A title"], [], [None, *frame.columns], *([None, *row] for row in frame.to_numpy()):
        sheet.append(row)
    workbook.save("t.xlsx")
    for name in "t.parquet", "t.xlsx":
        assert stnn(SEARCH, name, name).out == clean
    sheet["C6"] = "#DIV/0!"
    workbook.save("t.xlsx")
    assert "t.xlsx, row 6, column 'age'" in stnn.fails(SEARCH, "t.xlsx", "--sheet", "visits")


def test_columns_are_matched_by_name(stnn, clean):
    shuffled = "".join(",".join(["more", *line.split(",")[::-1]]) + "\n" for line in CLEAN.splitlines())
    assert stnn(SEARCH, "clean.csv", write(shuffled)).out == clean
    assert "t.csv has no column 'age'" in stnn.fails(SEARCH, "clean.csv", write(CLEAN.replace("age", "years")))
    assert "2 columns named 'age'" in stnn.fails(SEARCH, "clean.csv", write(shuffled.replace("more", "age", 1)))


@pytest.mark.parametrize(
    ("text", "cause", "options"),
    [
        ("x;y\n1,234;5\n2,345;7\n4,567;6\n", "--decimal", "--decimal ,"),
        ("x;y\n1.234;5\n2.345;7\n4.567;6\n", "--decimal", "--decimal ."),
        ("1.234,5\n2.345,7\n4.567,6\n", "--no-header", "--no-header"),
        ("x y\n1.234 5\n2.345 7\n4.567 6\n", "--sep", "--sep space"),
        ("made,today\nx,y\n1.234,5\n2.345,7\n4.567,6\n", "--skip-rows", "--skip-rows 1"),
        ("400.5,401\n1.234,5\n2.345,7\n4.567,6\n", "--header", "--header"),
    ],
)
def test_ambiguous_files_name_the_resolving_option(stnn, text, cause, options):
    expected = stnn("search -k 1", write("x,y\n1.234,5\n2.345,7\n4.567,6\n")).out
    assert cause in stnn.fails("search -k 1", write(text))
    assert stnn(f"search -k 1 t.csv {options}").out == expected


def test_another_encoding_past_the_sample_is_rejected(stnn, monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 4096)
    write(("name,x\n" + "a,0.5\n" * 1000 + "é,9.5\n").encode("cp1252"))
    assert "--encoding" in stnn.fails(SEARCH, "t.csv")
    assert stnn(SEARCH, "t.csv", "--encoding", "cp1252").column("query")[-1] == "é"


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "inf", "about 5", "<0.1", '"1,234.5"', "9007199254740993"])
def test_an_invalid_cell_is_located_or_its_row_dropped(stnn, clean, cell):
    write("Title\n\n" + CLEAN.replace("Müller", f"\n \nX,40,{cell},1.5\nMüller"))
    for files in ("t.csv", "clean.csv"), ("clean.csv", "t.csv"):
        assert "t.csv, row 8, column 'weight'" in stnn.fails(SEARCH, *files)
        result = stnn(SEARCH, *files, "--missing", "drop")
        assert result.out == clean
        assert "dropped 1 " in result.err


def test_row_numbers_count_dropped_rows(stnn):
    result = stnn("search -k 1 --missing drop", write("x,y\n1.5,1\nNA,1\n2.5,1\n"))
    assert (result.column("query"), result.column("neighbor")) == (["0", "2"], ["2", "0"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("name,x\n", "no data rows"),
        (CLEAN + "Source: a survey\n", "row 6: expected 4 fields with delimiter ',', got 1"),
        (CLEAN + "Total,161,215.375,6.875\n", "row 6 holds the totals"),
        ('x,name\n1.5,a\n2.5,b\n4.5,c\n3.5,"d\n9.5,"e\n9.5,"f"\n', "row 5 has a quote"),
        ('name,x,y\na,1.5,"1,200.5"\nb,2.5,"3,400.5"\n', "thousands"),
        (SEMICOLONS.replace("82,25", "1.082,25"), "thousands"),
    ],
)
def test_malformed_tables_are_rejected(stnn, text, cause):
    assert cause in stnn.fails(SEARCH, write(text))


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "xlsx", "npy", "npz", "mtx", "csv.gz", "stnn"])
def test_a_file_of_another_format_is_named(stnn, suffix):
    assert f"t.{suffix}" in stnn.fails("search", write(CLEAN, f"t.{suffix}"))


def test_excluded_columns_are_reported(stnn):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 2)), columns=["x", "y"], index=rng.permutation(900)[:30])
    frame.to_csv("t.csv", index=False)
    expected = stnn("search t.csv").out
    frame = frame.assign(n=range(1, 31), visit_id=rng.integers(9, size=30), zip="01234", note="text", blank=None)
    frame.to_csv("t.csv")
    frame.assign(day=pd.Timestamp("2020-01-01")).to_parquet("t.parquet")
    for name in "t.csv", "t.parquet":
        result = stnn("search", name)
        assert result.out == expected
        assert all(
            column in result.err.partition("left out")[2] for column in ("n, ", "visit_id", "zip", "note", "blank")
        )
    assert "used 2 columns (x, n)" in stnn("search t.csv --columns x --columns N").err


def test_arrays_of_every_format_agree_and_are_not_scaled(stnn):
    X = np.random.default_rng(0).integers(0, 9, (20, 6)) * np.array([1, 0, 1, 50, 1, 1.0])
    np.save("t.npy", X)
    sparse.save_npz("t.npz", sparse.coo_array(X))
    io.mmwrite("t.mtx", sparse.coo_array(X))
    pd.DataFrame(X).to_csv("t.csv", index=False)
    expected = stnn("search t.csv t.csv --no-scale").out
    for train, query in ("t.npy", "t.npy"), ("t.npz", "t.mtx"):
        assert stnn("search", train, query).out == expected
        scaled = stnn("search --scale", train, query).column("distance", float)
        np.testing.assert_allclose(scaled, stnn("search t.csv t.csv").column("distance", float))
    X[7, 2] = np.nan
    np.save("bad.npy", X)
    sparse.save_npz("bad.npz", sparse.csr_array(X))
    for name in "bad.npy", "bad.npz":
        assert f"{name}, row 7, column '2'" in stnn.fails("search", name)
        assert "7" not in stnn("search --missing drop", name).column("query")
    np.save("narrow.npy", X[:, :4])
    assert "4 columns" in stnn.fails("search t.npy narrow.npy")
    assert "by name" in stnn.fails("search t.csv t.npy")


def test_arrays_take_their_labels_from_a_column_or_another_file(stnn, tables):
    train, query = tables
    expected = stnn("predict train.csv query.csv --target class --id patient --no-scale")
    np.save("train.npy", train[["a", "b", "c"]])
    np.save("query.npy", query[["a", "b", "c"]])
    line = "predict train.npy query.npy --target class --id patient --labels train.csv --query-labels"
    assert stnn(line, "query.csv").out == expected.out
    assert "more rows" in stnn.fails(line, "train.csv")
    np.save("both.npy", np.c_[train["class"] == "well", train[["a", "b", "c"]]])
    result = stnn("predict both.npy query.npy --target 0")
    assert result.column("probability_1") == expected.column("probability_well")
    assert "ccuracy" not in result.err


@pytest.mark.parametrize("name", ["q.csv", "q.parquet", "groups.parquet", "q.xlsx"])
def test_results_do_not_depend_on_the_size_of_blocks(stnn, monkeypatch, name):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20)).round(3)).add_prefix("x")
    frame.to_csv("t.csv", index=False)
    frame.loc[250, "x19"] = None
    frame.to_csv("q.csv", index=False)
    frame.to_parquet("q.parquet")
    frame.to_parquet("groups.parquet", row_group_size=15)
    frame.to_excel("q.xlsx", index=False)
    expected = stnn("search t.csv q.csv --missing drop").out
    for module in table, delimited:
        monkeypatch.setattr(module, "BLOCK_ROWS", 32)
    monkeypatch.setattr(delimited, "_PARSED_BYTES", 1)
    assert stnn("search t.csv --missing drop", name).out == expected
    assert f"row {251 if 'parquet' in name else 252}, column 'x19'" in stnn.fails("search t.csv", name)


def test_input_beyond_memory_is_rejected_before_it_is_read(stnn, monkeypatch):
    write("%%MatrixMarket matrix coordinate real general\n1000000000000000 5 1\n1 1 1.0\n", "t.mtx")
    assert "GB of memory" in stnn.fails("search t.mtx")
    monkeypatch.setattr(memory, "MEMORY_CHECK_MIN_BYTES", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 100)
    pq.write_table(pa.table({"x": np.linspace(0, 1, 50)}), "t.parquet")
    for name in "t.parquet", write(CLEAN):
        assert f"{name} needs about" in stnn.fails("search", name)


@pytest.mark.parametrize("form", [{"sep": ";", "decimal": ","}, {"quoting": csv.QUOTE_ALL}])
def test_very_wide_tables(stnn, form):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 800))).add_prefix("gene")
    frame.to_csv("t.csv", index=False, **form)
    frame.to_parquet("t.parquet")
    assert stnn("search t.csv t.csv").out == stnn("search t.parquet t.parquet").out
