"""Encodings, binary formats, and nulls of every Arrow type."""

import pickle
import sqlite3
import zipfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stnn.cli.read import delimited

# An unraisable exception is a traceback on the user's terminal.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

POINTS = {"a": [0, 3, 30], "b": [0, 4, 40]}


def write_names(names, encoding):
    rows = "".join(f"{name},north clinic,{index**2}.5\n" for index, name in enumerate(names.split()))
    Path("t.csv").write_bytes(f"name,site,x\n{rows}".encode(encoding))


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Иванов Петров Сидоров", "cp1251"),
        ("Иванов Smith Jones", "koi8-r"),
        ("Łódź Kraków Gdańsk", "cp1250"),
        ("Łódź Berlin Paris", "iso8859-2"),
        ("Dvořák Černý Novák", "cp1250"),
        ("Αθήνα Πάτρα Βόλος", "cp1253"),
        ("İzmir Şişli Muğla", "cp1254"),
        ("Rīga Šiauliai Liepāja", "cp1257"),
        ("東京 大阪 名古屋", "shift_jis"),
        ("北京 上海 广州", "gbk"),
        ("台北 高雄 台中", "big5"),
        ("서울 부산 대구", "euc_kr"),
        ("Zoë Müller José", "mac_roman"),
    ],
)
def test_labels_in_other_code_pages_need_the_encoding(stnn, names, encoding):
    write_names(names, encoding)
    for line in "search t.csv -k 1 --id name", "predict t.csv -k 1 --target name":
        assert "--encoding" in stnn.fails(line)
    assert stnn("search t.csv -k 1 --id name --encoding", encoding).column("query") == names.split()
    assert stnn("search t.csv -k 1").column("neighbor") == ["1", "0", "1"]


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((names, "cp1252") for names in ("Zoë Müller José", "Peña Muñoz García", "Hélène François Noël")),
        *((names, "cp1252") for names in ("Søren Åsa Bjørn", "João Conceição Inês", "Größe Jäger Weiß")),
        *(("Иванов 東京 é", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    ],
)
def test_unicode_and_western_labels_are_read_as_typed(stnn, names, encoding):
    write_names(names, encoding)
    assert stnn("search t.csv -k 1 --id name").column("query") == names.split()


def test_invalid_bytes_in_a_ragged_row_give_one_line(stnn, monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 4096)
    Path("t.csv").write_bytes(b"name,x\n" + b"a,0.5\n" * 1000 + b"caf\xe9\n")
    assert "--encoding" in stnn.fails("search t.csv")


def write_ipc(table, name, open_writer=pa.ipc.new_file):
    with open_writer(name, table.schema) as writer:
        writer.write_table(table)


def test_formats_are_recognized_by_their_contents(stnn):
    frame = pd.DataFrame(POINTS)
    write_ipc(pa.table(POINTS), "t.arrow")
    write_ipc(pa.table(POINTS), "t.arrows", pa.ipc.new_stream)
    frame.to_feather("feather.dat")
    frame.to_parquet("parquet.csv")
    frame.to_excel("t.xlsx", index=False)
    Path("t.xlsx").rename("xlsx.xls")
    frame.to_csv("text.xls", sep="\t", index=False)
    # points.xls is POINTS as xlwt writes it.
    for path in [*Path().iterdir(), Path(__file__).with_name("points.xls")]:
        result = stnn("search -k 1 --no-scale", path)
        assert (result.column("neighbor", int), result.column("distance", float)) == ([1, 0, 1], [5, 5, 45]), path


def test_unsupported_binary_files_give_one_line(stnn):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["x", "y"])
    Path("t.pkl").write_bytes(pickle.dumps(frame))
    frame.to_stata("t.dta")
    frame.to_csv("gzip.csv", compression="gzip")
    with closing(sqlite3.connect("t.db")) as connection:
        frame.to_sql("t", connection)
    with zipfile.ZipFile("t.docx", "w") as archive:
        archive.writestr("document.xml", "<text/>")
    for path in Path().iterdir():
        message = stnn.fails("search", path)
        assert path.name in message
        assert "format" in message


NUMBERS = pa.array([1, None, 2, 7])
WORDS = pa.array(["u", None, "v", "u"])
NULLABLE_NUMBERS = {
    **{str(kind): NUMBERS.cast(kind) for kind in (pa.uint8(), pa.int64(), pa.float16(), pa.bool_(), pa.string_view())},
    "decimal": pa.array([Decimal(1), None, Decimal(2), Decimal(7)]),
    "null code": NUMBERS.dictionary_encode(),
    "null in the dictionary": NUMBERS.dictionary_encode(null_encoding="encode"),
    "dictionary of text": NUMBERS.cast(pa.string()).dictionary_encode(),
    "run-end encoded": pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], NUMBERS),
}
NULLABLE_LABELS = {
    **NULLABLE_NUMBERS,
    "words": WORDS.dictionary_encode(),
    "binary": WORDS.cast(pa.binary()).dictionary_encode(),
    "dates": NUMBERS.cast(pa.timestamp("s")),
    "Polars categories": pl.Series(WORDS).cast(pl.Categorical).to_arrow(compat_level=pl.CompatLevel.newest()),
}


def write_arrow_files(cells):
    """Write `cells` as column e in each format that can hold its type, and return the file names."""
    table = pa.table({"x": [0.5, 1.5, 4.5, 9.5], "e": cells})
    write_ipc(table, "t.arrow")
    try:
        pq.write_table(table, "t.parquet")
    except pa.ArrowNotImplementedError:
        return ["t.arrow"]
    return ["t.arrow", "t.parquet"]


@pytest.mark.parametrize("cells", NULLABLE_NUMBERS.values(), ids=NULLABLE_NUMBERS)
def test_a_null_feature_is_missing(stnn, cells):
    Path("train.csv").write_text("x,e\n0.5,1\n1.5,2\n")
    for name in write_arrow_files(cells):
        for files in [name], ["train.csv", name]:
            assert "row 2, column 'e' has a missing value" in stnn.fails("search -k 1", *files)
            assert stnn("search -k 1 --missing drop", *files).column("query") == ["0", "2", "3"]


@pytest.mark.parametrize("cells", NULLABLE_LABELS.values(), ids=NULLABLE_LABELS)
def test_a_null_label_is_missing(stnn, cells):
    for name in write_arrow_files(cells):
        for line in "search --group e --match same", "predict --target e --task classify":
            assert "row 2, column 'e' has a missing value" in stnn.fails(line, name, "-k", "1")
        assert stnn("search -k 1 --id e", name).column("query")[1] == ""
