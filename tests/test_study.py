import sys

import numpy as np
import pytest
from scipy import stats

from stnn.study import grid, methods, run
from stnn.study.brute_force import search_brute_force
from stnn.study.measure import measure_call
from stnn.study.samples import sample_darwin, sample_student_t, sample_uniform_ball
from stnn.study.tables import _format_agreement
from stnn.study.trials import ResultLog, TrialResult
from tests.reference import assert_nearest, distance_matrix

RUN = grid.Run("normal", 100, 20, 0, 50, 1, methods.DEFAULT)


@pytest.fixture
def darwin(tmp_path):
    """A table in the UCI file's layout: two distant classes, with fewer rows than features."""
    features = np.random.default_rng(0).standard_normal((16, 20)) + np.repeat([0, 6], 8)[:, None]
    lines = [["ID", *(f"f{j}" for j in range(20)), "class"]]
    lines += [[f"id_{i}", *map(str, row), "HP"[i // 8]] for i, row in enumerate(features)]
    (tmp_path / "darwin.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    return tmp_path / "darwin.csv", features


def test_ball_is_uniform_and_t_has_identity_covariance():
    rng = np.random.default_rng(0)
    assert stats.kstest(np.linalg.norm(sample_uniform_ball(rng, 5000, 30), axis=1) ** 30, "uniform").pvalue > 0.01
    points = sample_student_t(rng, 50_000, 3)
    np.testing.assert_allclose(np.cov(points.T), np.eye(3), atol=0.03)
    assert stats.kstest(points[:, 0] / np.sqrt(0.8), stats.t(10).cdf).pvalue > 0.01


def test_darwin_samples_match_class_moments_and_split(darwin):
    path, features = darwin
    split = sample_darwin(path, 20_000)
    assert [(split.y == "P").sum(), (split.query_y == "P").sum(), len(split.Q)] == [18_000, 2000, 4000]
    np.testing.assert_allclose(split.X[split.y == "P"].mean(axis=0), features[8:].mean(axis=0), atol=0.05)
    np.testing.assert_allclose(np.cov(split.X[split.y == "P"].T), np.cov(features[8:].T), atol=0.1)
    scaled = split.standardize()
    np.testing.assert_allclose(scaled.Q, (split.Q - split.X.mean(axis=0)) / split.X.std(axis=0))


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "ID,f,class\n", "ID,f,class\n1,x,H\n2,1,H\n", "ID,f,class\n1,1\n"])
def test_invalid_darwin_file_raises_before_trials(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match="not the DARWIN table"):
        run.run_study(tmp_path / "out", darwin=tmp_path / "table.csv")
    assert not (tmp_path / "out").exists()


def test_missing_matplotlib_names_plot_extra_before_trials(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        run.run_study(tmp_path / "out", grid="small")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("k", [1, 7, 900])
def test_brute_force_matches_reference(k):
    X, Q = np.split(np.random.default_rng(0).standard_normal((1100, 9)), [900])
    assert_nearest(search_brute_force(X, Q, k, 2), distance_matrix(X, Q), k, rtol=1e-9)


def test_peak_memory_includes_freed_allocations():
    peak = measure_call(lambda: np.ones(5_000_000).sum())[1].peak_bytes
    assert np.isnan(peak) or 35e6 < peak < 60e6


def test_full_grid_matches_paper_and_contains_other_grids():
    full = set(grid.GRIDS["full"].iter_runs())
    cells = 3 * (4 * 3 - 1) * 4 * 4 + 1  # distributions, (n, m) with m <= n, p and k; and one with m > n
    assert len(full) == 25 * cells * len(methods.METHODS)
    assert set(grid.GRIDS["small"].iter_runs()) | set(grid.GRIDS["default"].iter_runs()) < full


def test_agreement_names_differing_method():
    trials = {RUN: TrialResult(1, 1, 1, 7), RUN._replace(method=methods.BRUTE_FORCE): TrialResult(1, 1, 1, 8)}
    assert "in 0 of 1 searches. brute force differed" in _format_agreement(trials)


def test_result_log_ignores_partial_line_and_other_machines(tmp_path):
    path, result = tmp_path / "trials.csv", TrialResult(*range(8))
    ResultLog(path, "here").add(RUN, result)
    ResultLog(path, "here").add(RUN._replace(k=2), result)
    path.write_bytes(path.read_bytes()[:-9])
    ResultLog(path, "here").add(RUN._replace(k=3), result)
    assert ResultLog(path, "here").trials == {RUN: result, RUN._replace(k=3): result}
    assert ResultLog(path, "elsewhere").trials == {}


@pytest.mark.parametrize("text", ["my,own\ntable,here", "no line end"])
def test_result_log_does_not_modify_unrelated_file(tmp_path, text):
    (tmp_path / "trials.csv").write_text(text)
    with pytest.raises(ValueError, match="not a study result log"):
        ResultLog(tmp_path / "trials.csv", "here")
    assert (tmp_path / "trials.csv").read_text() == text


def test_interrupted_study_resumes_and_methods_agree(tmp_path, darwin, monkeypatch):
    monkeypatch.setitem(grid.GRIDS, "small", grid.Grid({100: 1}, (20,), complete=False, darwin_draws=100))
    started_runs, run_trial = [], run.run_trial

    def run_or_interrupt(item, *arguments):
        started_runs.append(item)
        if len(started_runs) == 10:
            raise KeyboardInterrupt
        return run_trial(item, *arguments)

    monkeypatch.setattr(run, "run_trial", run_or_interrupt)
    options = {"grid": "small", "darwin": darwin[0], "progress": False}
    with pytest.raises(KeyboardInterrupt):
        run.run_study(tmp_path / "out", **options)
    text = run.run_study(tmp_path / "out", **options)
    assert len(started_runs) == len(set(started_runs)) + 1
    assert "same order in 11 of 11 searches." in text
    assert "DARWIN, raw (n = 180, m = 20, p = 20, k = 15)" in text
    assert text.endswith(" 100% |")
    assert len(list((tmp_path / "out").glob("figure-*.png"))) == 10
