"""Output keeps labels as text, and is written atomically."""

import csv
import gzip
import os
import signal
import stat
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from stnn.cli import queries
from stnn.cli.write import workbook

STNN = [sys.executable, "-m", "stnn"]
IDS = ["=1+1", "+a", "-b", "@c", "-5", "007", "[bold]d", "\x1b[31me", 'f,"g"', "http://h"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


@pytest.fixture
def unsafe_command(stnn):
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["name", "x"], *([name, i**2 + 0.5] for i, name in enumerate(IDS))])
    return "search t.csv -k 1 --id name"


def test_every_format_holds_the_same_result(stnn, tables):
    line = "predict train.csv query.csv --target class --id patient --radius 0.7 --scale -o"
    stnn(line, "out.csv")
    expected = pd.read_csv("out.csv", dtype={"query": str})
    assert expected.prediction.isna().any()
    readers = {
        "out.tsv": lambda name: pd.read_csv(name, sep="\t", dtype={"query": str}),
        "out.parquet": pd.read_parquet,
        "out.xlsx": lambda name: pd.read_excel(name, engine="openpyxl", dtype={"query": str}),
        "out.npz": lambda name: pd.DataFrame(dict(np.load(name))).replace("", None),
    }
    for name, read in readers.items():
        stnn(line, name)
        pd.testing.assert_frame_equal(read(name), expected, check_dtype=False)


def test_batches_are_concatenated(stnn, unsafe_command, monkeypatch):
    expected = stnn(unsafe_command).column("distance", float)
    monkeypatch.setattr(queries, "_VALUES_PER_BATCH", 3)
    assert stnn(unsafe_command).column("distance", float) == expected
    stnn(unsafe_command, "-o", "out.npz")
    assert list(np.load("out.npz")["query"]) == IDS


def test_an_empty_result_still_has_its_columns(stnn, tables):
    line = "search train.csv --radius 0 --scale --id patient"
    assert stnn(line).out == "query,rank,neighbor,distance\n"
    readers = {"o.parquet": pd.read_parquet, "o.xlsx": partial(pd.read_excel, engine="openpyxl"), "o.npz": np.load}
    for name, read in readers.items():
        stnn(line, "-o", name)
        assert list(read(name)) == ["query", "rank", "neighbor", "distance"]


def test_csv_escapes_formulas_and_reports_it(stnn, unsafe_command):
    result = stnn(unsafe_command)
    assert result.column("query") == [f"'{name}" for name in IDS[:4]] + IDS[4:]
    assert "put ' before" in result.err


def test_workbooks_get_text_cells(stnn, unsafe_command):
    stnn(unsafe_command, "-o", "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    assert [cell.value for cell in cells[:7]] == IDS[:7]


def test_parquet_ids_keep_their_type(stnn):
    pd.DataFrame({"key": [2**63 - 1, 3], "x": [0.5, 1]}).to_parquet("t.parquet")
    stnn("search t.parquet -k 1 --id key -o out.parquet")
    assert list(pd.read_parquet("out.parquet").neighbor) == [3, 2**63 - 1]


def test_workbooks_keep_float_labels_distinct(stnn):
    keys = [0.1 + 0.2, 0.3, np.inf]
    pd.DataFrame({"key": keys, "label": [*keys[:2], 0.3], "x": [0.5, 1, 9]}).to_parquet("t.parquet")
    stnn("predict t.parquet -k 1 --id key --target label -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == ["0.30000000000000004", 0.3, "inf"]
    assert [cell.value for cell in sheet["B"][1:]] == [0.3, "0.30000000000000004", 0.3]


def test_workbooks_beyond_the_zip_limit_are_written(stnn, tables, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    stnn("search train.csv -o out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active.max_row == 301


def test_success_prints_only_the_summary(stnn, tables):
    process = subprocess.run([*STNN, "search", "train.csv"], capture_output=True, text=True, check=True)
    assert len(process.stderr.splitlines()) == 3


def test_library_progress_bar_leaves_multiprocessing_unconfigured():
    script = (
        "import multiprocessing\n"
        "from stnn.execution.reports import progress_bar\n"
        "with progress_bar(1, True): pass\n"
        "assert multiprocessing.get_start_method(allow_none=True) is None\n"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@posix_only
@pytest.mark.parametrize(
    ("table_mode", "labels_mode", "old_mode", "expected"),
    [
        (0o600, 0o644, None, 0o600),
        (0o644, 0o640, None, 0o640),
        (0o444, 0o666, None, 0o644),
        (0o600, 0o644, 0o644, 0o600),
        (0o644, 0o644, 0o600, 0o600),
    ],
)
def test_an_index_is_no_more_readable_than_its_sources(stnn, tables, table_mode, labels_mode, old_mode, expected):
    tables[0].to_csv("labels.csv", index=False)
    Path("train.csv").chmod(table_mode)
    Path("labels.csv").chmod(labels_mode)
    if old_mode is not None:
        Path("t.stnn").touch()
        Path("t.stnn").chmod(old_mode)
    umask = os.umask(0o022)
    try:
        stnn("index train.csv --labels labels.csv --id patient -o t.stnn")
    finally:
        assert os.umask(umask) == 0o022
    assert stat.S_IMODE(Path("t.stnn").stat().st_mode) == expected


def run_with_setup(setup, name):
    """Write the file `name` in a subprocess that runs `setup` first, with `scratch` as its temporary directory."""
    Path("scratch").mkdir()
    command = "index" if name.endswith(".stnn") else "search"
    script = f"import os, resource, signal\nfrom stnn.cli.main import main\n{setup}\nmain()"
    environment = os.environ | {"TMPDIR": str(Path("scratch").resolve()), "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = [sys.executable, "-c", script, command, "train.csv", "-o", name]
    process = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert sorted(path.name for path in Path().rglob("*")) == ["query.csv", "scratch", "train.csv"]
    return process


@posix_only
@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx", "out.npz", "out.stnn"])
def test_a_failed_write_names_its_file(stnn, tables, name):
    # Fill the kernel cache, which the size limit would also affect.
    stnn("search train.csv")
    stnn("index train.csv -o warm.stnn")
    Path("warm.stnn").unlink()
    process = run_with_setup("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", name)
    assert (process.returncode, process.stderr) == (1, f"stnn: Cannot write {name}: File too large.\n")


@posix_only
@pytest.mark.parametrize(
    ("name", "function", "signal_name"),
    [
        ("out.csv", "pyarrow.csv.write_csv", "SIGINT"),
        ("out.csv", "pyarrow.csv.write_csv", "SIGTERM"),
        ("out.xlsx", "zipfile.ZipFile.write", "SIGTERM"),
        ("out.stnn", "os.fsync", "SIGTERM"),
    ],
)
def test_a_signal_during_a_write_leaves_no_file(stnn, tables, name, function, signal_name):
    setup = (
        "import pyarrow.csv, zipfile\n"
        # Background jobs of a shell inherit an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"{function} = lambda *arguments: signal.raise_signal(signal.{signal_name})"
    )
    process = run_with_setup(setup, name)
    assert process.returncode == 128 + getattr(signal, signal_name)
    assert "Traceback" not in process.stderr


def test_messages_escape_terminal_codes(stnn):
    Path("t.csv").write_text("x,\x1b[2Jnote\n0.5,a\n1.5,b\n")
    assert r"\x1b[2Jnote" in stnn("search t.csv -k 1").err
    assert r"\x1b[2Jnote" in stnn.fails("search t.csv --id y")


def test_an_input_is_never_the_output(stnn, tables):
    before = Path("query.csv").read_bytes()
    os.link("query.csv", "alias.csv")
    for name in "query.csv", "./train.csv", "alias.csv":
        assert "is an input" in stnn.fails("search train.csv query.csv -o", name)
    assert Path("query.csv").read_bytes() == before


def test_a_failure_leaves_the_old_output(stnn, tables, monkeypatch):
    monkeypatch.setattr(workbook, "_MAX_ROWS", 10)
    Path("out.xlsx").write_text("old")
    assert "rows of a sheet" in stnn.fails("search train.csv -o out.xlsx")
    assert Path("out.xlsx").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["out.xlsx", "query.csv", "train.csv"]


@posix_only
def test_a_terminal_gets_the_first_rows_as_plain_text(stnn, unsafe_command):
    master_fd, terminal = os.openpty()
    process = subprocess.run(
        [*STNN, *unsafe_command.split(), "-k", "3"], stdout=terminal, stderr=subprocess.PIPE, text=True
    )
    assert process.returncode == 0, process.stderr
    displayed = os.read(master_fd, 1 << 16).decode()
    os.close(master_fd)
    os.close(terminal)
    assert "[bold]d" in displayed
    assert r"\x1b[31me" in displayed
    assert "20 of 30 rows" in process.stderr


def test_an_error_early_in_a_compressed_file_ends_the_process(stnn):
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1.5,2\n" * 300 + b"1\n" + b"1.5,2\n" * 8_000_000, 1))
    process = subprocess.run([*STNN, "search", "t.csv.gz"], capture_output=True, text=True, timeout=60)
    assert process.returncode == 1
    assert "row 302" in process.stderr


def test_slow_libraries_are_imported_only_when_needed(stnn, tables):
    tables[0].to_parquet("t.parquet")
    script = (
        "import sys; from stnn.cli.main import commands\n"
        "def loaded(line):\n"
        "    try: commands(line.split())\n"
        "    except SystemExit as exit: assert not exit.code\n"
        "    return {'numpy', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules)\n"
        "assert loaded('predict --help') == set()\n"
        "assert loaded('predict t.parquet query.csv --target class --id patient -o out.parquet') == {'numpy'}\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
