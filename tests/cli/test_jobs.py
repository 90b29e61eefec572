"""What the commands compute, against direct float64 sums and scikit-learn."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from stnn.cli.main import commands

ABC = ["a", "b", "c"]


def standardize(train, query, columns=ABC):
    X, Q = train[columns].to_numpy(), query[columns].to_numpy()
    return (X - X.mean(0)) / X.std(0), (Q - X.mean(0)) / X.std(0)


def assert_finds(result, distances, k):
    """`distances` is infinite where a row may not be returned."""
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    expected = [(q, rank + 1, row) for q, rows in enumerate(order) for rank, row in enumerate(rows)]
    expected = [each for each in expected if np.isfinite(distances[each[0], each[2]])]
    assert list(zip(*(result.column(name, int) for name in ("query", "rank", "neighbor")), strict=True)) == expected
    np.testing.assert_allclose(
        result.column("distance", float), [distances[q, row] for q, _, row in expected], 1e-9, 1e-15
    )


def test_tables_are_standardized_by_the_training_rows(stnn, tables):
    result = stnn("search train.csv query.csv -k 4")
    assert result.out.startswith("query,rank,neighbor,distance\n")
    X, Q = standardize(*tables)
    assert_finds(result, cdist(Q, X), 4)
    assert "standardized" in result.err


@pytest.mark.parametrize(("options", "metric"), [("--no-scale", "euclidean"), ("--metric cosine", "cosine")])
def test_unscaled_distances(stnn, tables, options, metric):
    train, query = tables
    result = stnn(f"search train.csv query.csv --columns a,b {options}")
    assert_finds(result, cdist(query[["a", "b"]], train[["a", "b"]], metric), 5)
    assert "not scaled" in result.err


def test_without_queries_each_row_leaves_itself_out(stnn, tables):
    X, _ = standardize(*tables)
    assert_finds(stnn("search train.csv -k 2"), cdist(X, X) + np.diag(np.full(60, np.inf)), 2)


def test_constant_columns_are_left_as_they_are(stnn):
    Path("t.csv").write_text("x,same\n-1,0.1\n1,0.1\n")
    Path("q.csv").write_text("x,same\n-1,3.1\n")
    assert stnn("search t.csv q.csv -k 1").column("distance", float) == [3]


@pytest.mark.parametrize(("option", "k"), [("--radius", 60), ("-k 2 --max-distance", 2)])
def test_a_distance_limit_requires_a_scale_option(stnn, tables, option, k):
    assert "--scale or --no-scale" in stnn.fails(f"search train.csv query.csv {option} 0.7")
    X, Q = standardize(*tables)
    distances = cdist(Q, X)
    result = stnn(f"search train.csv query.csv {option} 0.7 --scale")
    assert_finds(result, np.where(distances <= 0.7, distances, np.inf), k)
    assert f"no neighbor for {(distances.min(1) > 0.7).sum()} rows" in result.err


@pytest.mark.parametrize("match", ["same", "other"])
def test_groups_filter_the_neighbors(stnn, tables, match):
    train, query = tables
    query.loc[0, "site"] = "unseen"
    query.to_csv("query.csv", index=False)
    X, Q = standardize(train, query)
    allowed = (query.site.to_numpy()[:, None] == train.site.to_numpy()) == (match == "same")
    result = stnn(f"search train.csv query.csv -k 30 --group site --match {match}")
    assert_finds(result, np.where(allowed, cdist(Q, X), np.inf), 30)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_classes_probabilities_and_accuracy(stnn, tables, weights):
    (train, query), (X, Q) = tables, standardize(*tables)
    model = KNeighborsClassifier(4, weights=weights).fit(X, train["class"])
    result = stnn(f"predict train.csv query.csv --target class --id patient -k 4 --weights {weights}")
    assert result.column("query") == list(query.patient)
    assert result.column("prediction") == list(model.predict(Q))
    np.testing.assert_allclose(result.column("probability_ill", float), model.predict_proba(Q)[:, 0])
    assert f"ccuracy {model.score(Q, query['class']):.4f}" in result.err


def test_a_fractional_target_is_regressed(stnn, tables):
    (train, query), (X, Q) = tables, standardize(*tables, ["b", "c"])
    expected = KNeighborsRegressor(5).fit(X, train.a).predict(Q)
    result = stnn("predict train.csv query.csv --target a")
    np.testing.assert_allclose(result.column("prediction", float), expected)
    assert f"R2 {r2_score(query.a, expected):.4f}" in result.err


def test_queries_need_no_target_or_id(stnn, tables):
    tables[1][ABC].to_csv("bare.csv", index=False)
    result = stnn("predict train.csv bare.csv --target class --id patient")
    assert result.column("prediction") == stnn("predict train.csv query.csv --target class").column("prediction")
    assert "ccuracy" not in result.err
    assert "numbered from 0" in result.err


@pytest.mark.parametrize(
    ("labels", "task"),
    [("0 1 1 0", "classification"), ("0.5 1.5 0.5 0.5", "classification"), ("01 02 03 01", "classification"),
     ("1 2 2.5 3", "regression"), ("1 2 3 1", None), ("1.0 2.0 3.0 1.0", None)],
)  # fmt: skip
def test_task_is_inferred_from_the_target_or_required(stnn, labels, task):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i**2}.5,{label}\n" for i, label in enumerate(labels.split())))
    if task is None:
        assert "--task" in stnn.fails("predict t.csv --target y -k 1")
        assert "regression" in stnn("predict t.csv --target y -k 1 --task regress").err
    else:
        assert task in stnn("predict t.csv --target y -k 1").err


def test_numeric_classes_sort_as_numbers_and_match_across_formats(stnn):
    Path("t.csv").write_text("x,y\n0.5,10\n1.5,9\n")
    pd.DataFrame({"x": [1.0], "y": [9.0]}).to_parquet("q.parquet")
    result = stnn("predict t.csv q.parquet --target y -k 2")
    assert result.out == "query,prediction,probability_9,probability_10\n0,9,0.5,0.5\n"
    assert "(1 of 1)" in result.err


def test_a_query_without_neighbors_gets_no_prediction(stnn):
    Path("t.csv").write_text("x,y\n0,a\n0.5,b\n9,a\n")
    result = stnn("predict t.csv --target y --radius 1 --no-scale")
    assert result.column("prediction") == ["b", "a", ""]
    assert "no prediction, for 1 row" in result.err


@pytest.mark.parametrize("grouped", [False, True])
def test_tuning_scores_each_k_on_held_out_rows(stnn, tables, grouped):
    train, (X, _) = tables[0], standardize(*tables)
    groups, y = train.site.to_numpy() if grouped else np.arange(60), train["class"].to_numpy()
    distances = np.where(groups[:, None] == groups, 1e9, cdist(X, X))
    models = (KNeighborsClassifier(k, metric="precomputed").fit(distances, y) for k in range(1, 8))
    expected = [model.score(distances, y) for model in models]
    result = stnn(f"tune train.csv --target class -k 7 --weights uniform {'--group site' * grouped}")
    np.testing.assert_allclose(result.column("accuracy_uniform", float), expected)
    assert f"-k {np.argmax(expected) + 1} " in result.err


def test_tuning_draws_its_curve(stnn, tables):
    assert len(stnn("tune train.csv --target a --plot curve.png").column("r2_distance", float)) == 30
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [("latitude", "longitude"), ("LAT", "LNG"), ("Lat (deg)", "Long (deg)"), ("platform_lat", "platform_lon"),
     ("decimalLatitude", "decimalLongitude"), ("startlat", "startlon"), ("y", "lon"), ("lat1", "x")],
)  # fmt: skip
def test_column_names_determine_the_coordinate_order(stnn, latitude, longitude):
    Path("t.csv").write_text(f"place,{longitude},{latitude}\nhome,10,60\neast,11.5,60\nnorth,10,61\n")
    for options in [], ["--columns", f"{longitude},{latitude}"], ["--columns", f"{latitude},{longitude}"]:
        stnn("index t.csv -o t.stnn --id place --metric haversine_km", *options)
        for name in "t.csv", "t.stnn":
            result = stnn("search -k 1 --id place --metric haversine_km", name, *options)
            assert result.column("neighbor") == ["east", "home", "home"]
            assert result.column("distance", float)[0] == pytest.approx(83.39, abs=0.01)
        assert stnn("search t.stnn t.csv -k 1").column("distance", float) == [0, 0, 0]


def test_unidentified_coordinates_are_rejected(stnn):
    Path("t.csv").write_text("population,area\n0.5,60\n1.5,60\n")
    assert "--columns" in stnn.fails("search t.csv -k 1 --metric haversine_km")


def test_repeated_groups_are_combined(stnn):
    Path("t.csv").write_text("x,a,b\n0,p,u\n1,q,u\n5,p,u\n")
    line = "search t.csv -k 1 --no-scale --group a --group b --match"
    result = stnn(line, "same")
    assert (result.column("query"), result.column("neighbor")) == (["0", "2"], ["2", "0"])
    assert stnn(line, "other").column("neighbor") == ["1", "0", "1"]
    Path("q.csv").write_text("x,b,a\n0,u,q\n0,v,p\n0,,p\n")
    assert "row 4, column 'b'" in stnn.fails(line, "same", "q.csv")
    result = stnn(line, "same", "q.csv", "--missing", "drop")
    assert (result.column("query"), result.column("neighbor")) == (["0"], ["1"])


def test_dropping_a_whole_class_is_reported(stnn):
    rows, line = "0,?,u\n?,1,v\n1,1,u\n2,2,u\n?,9,v\n", "predict t.csv --no-header --target 2 --missing drop -k 1"
    Path("t.csv").write_text(rows)
    assert "every row of class 'v'" in stnn.fails(line)
    Path("t.csv").write_text(rows + "7,7,w\n")
    assert "dropped every row of class 'v'" in stnn(line).err
    Path("t.csv").write_text(rows.replace("v", "u"))
    assert "(1 class: u)" in stnn(line).err


def test_an_invalid_latitude_is_located(stnn):
    Path("t.csv").write_text("lat,lon\n0.5,60\n100.5,60\n")
    assert "t.csv has the latitude 100.5 at row 3, column 'lat'" in stnn.fails(
        "search t.csv -k 1 --metric haversine_km"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("search train.csv -k 60", "only 59"),
        ("search train.csv -k 0", "-k"),
        ("search absent.csv", "absent.csv"),
        ("search train.csv --metric nearish", "nearish"),
        ("search train.csv --id patients", "nearest name is 'patient'"),
        ("search train.csv --group site", "--match"),
        ("search train.csv --id patient --id site", "one column"),
        ("predict train.csv --target a --target b", "one column"),
        ("search train.csv --include a --exclude a", "--include"),
        ("search train.csv --include a --columns b", "--include"),
        ("search train.csv --match same", "--group"),
        ("search train.csv -k 1 --radius 1 --scale", "--max-distance"),
        ("search train.csv --columns a,site", "row 2, column 'site'"),
        ("search train.csv --exclude a,b,c", "no numeric columns"),
        ("predict train.csv", "--target"),
        ("predict train.csv --target a --columns a,b", "'a'"),
        ("predict train.csv --target class --task regress", "row 2, column 'class' has 'ill'"),
        ("predict train.csv --target class --metric inner_product --weights distance", "inner_product"),
    ],
)
def test_usage_errors_print_one_line_with_the_cause(stnn, tables, line, cause):
    assert cause in stnn.fails(line)


@pytest.mark.parametrize("line", ["tune train.csv --target class --plot curve.png", "study"])
def test_plotting_without_matplotlib_names_the_extra(stnn, tables, monkeypatch, line):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot]" in stnn.fails(line)


def test_the_shipped_example_works(stnn):
    examples = Path(__file__).parents[2] / "examples"
    result = stnn("predict --target diagnosis --id patient", examples / "patients.csv", examples / "new_patients.csv")
    assert result.column("query") == [f"0{number}" for number in range(201, 209)]


def test_the_study_gets_its_options_and_prints_its_table(stnn, monkeypatch):
    monkeypatch.setattr("stnn.study.run.run_study", lambda out, grid, darwin, progress: f"{out} {grid} {darwin}")
    assert CliRunner().invoke(commands, ["study", "--grid", "small"]).stdout == "stnn-study small None\n"
