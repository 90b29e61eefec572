"""A saved index is equivalent to its training file."""

from pathlib import Path

import numpy as np
import pytest

from stnn import Index

SAVED = Path(__file__).with_name("format_1.stnn")


@pytest.mark.parametrize(
    ("made", "job"),
    [
        ("--id patient --target class", "predict {} query.csv -k 3"),
        ("--target a --columns c,b --no-scale", "predict {} query.csv --weights distance"),
        ("--id patient --group site --scale", "search {} query.csv --match same --radius 1"),
        ("--group site --group class", "search {} query.csv --match same"),
        ("--target class --group site --metric cosine --exclude c", "tune {}"),
    ],
)
def test_an_index_gives_the_result_of_its_table(stnn, tables, made, job):
    expected = stnn(f"{job.format('train.csv')} {made}")
    stnn(f"index train.csv -o t.stnn {made}")
    Path("train.csv").unlink()
    assert stnn(job.format("t.stnn")).out == expected.out
    assert stnn(f"{job.format('t.stnn')} {made} --device cpu").out == expected.out


@pytest.mark.parametrize(
    "option", ["--no-scale", "--metric cosine", "--p 3", "--id site", "--columns a", "--exclude b", "--target a"]
)
def test_options_that_conflict_with_an_index_are_rejected(stnn, tables, option):
    stnn("index train.csv -o t.stnn --id patient")
    assert option.split()[0] in stnn.fails(f"search t.stnn {option}")


def test_an_index_without_a_target_cannot_predict(stnn, tables):
    stnn("index train.csv -o t.stnn")
    assert "--target" in stnn.fails("predict t.stnn query.csv")


def test_an_index_from_python_is_searched_by_its_column_names(stnn, tables):
    Index(tables[0][["c", "a"]]).save("t.stnn")
    assert stnn("search t.stnn query.csv").out == stnn("search train.csv query.csv --columns c,a --no-scale").out


def test_an_extended_or_newer_index_is_rejected(stnn):
    index = Index.load(SAVED)
    index.save("newer.stnn", index.extras | {"table": index.extras["table"] | {"format": 3}})
    assert "newer release" in stnn.fails("search newer.stnn")
    index.add(np.zeros((1, 2)), groups=[0])
    index.save("grown.stnn")
    assert "labels for 4" in stnn.fails("search grown.stnn")


def test_an_index_with_longitude_first_is_migrated(stnn):
    Path("t.csv").write_text("lat,lon\n60,10\n60,11.5\n61,10\n")
    stnn("index t.csv --metric haversine_km -o t.stnn")
    index = Index.load("t.stnn")
    extras = index.extras | {"table": index.extras["table"] | {"columns": ["lon", "lat"]}}
    Index(index.rows[:, ::-1], "haversine_km").save("reversed.stnn", extras)
    for queries in ("", "t.csv"):
        assert stnn(f"search reversed.stnn {queries} -k 2").out == stnn(f"search t.stnn {queries} -k 2").out


def test_the_first_format_still_opens(stnn):
    """Never regenerate this file. It came from `--id name --target kind --group site --missing drop` on:

    name,x,y,site,kind
    007,0,10,a,ill
    gap,,10,a,ill
    Zoë,0,30,b,well
    =1,4,10,a,well
    NA,4,30,b,ill
    """
    Path("q.csv").write_text("y,x,site,name\n10,1,a,q\n")
    result = stnn("search -k 4", SAVED, "q.csv")
    assert result.column("neighbor") == ["007", "'=1", "Zoë", "NA"]
    assert result.column("distance", float) == [0.5, 1.5, 4.25**0.5, 2.5]
    result = stnn("predict -k 1 --match other", SAVED, "q.csv")
    assert result.out == "query,prediction,probability_ill,probability_well\nq,well,0,1\n"
