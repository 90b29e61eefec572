import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.engines.base import SearchStats
from stnn.engines.specs import EXACT_SCAN, KD_TREE, LISTED_SCAN, SCREENED_SCAN, EngineSpec
from stnn.execution.executor import execute_plan
from stnn.modes import RADIUS, TopK
from stnn.planner import choice
from stnn.planner.options import check_algorithm
from stnn.planner.plan import Step
from stnn.planner.tree_profile import TreeProfile
from tests.engines import request_of, source_of
from tests.reference import assert_same_bits

RNG = np.random.default_rng(0)
FULL = RNG.standard_normal((40_000, 30))
HIDDEN = FULL[:, :3] @ RNG.standard_normal((3, 30))


def choose_name(X, query_count, metric="euclidean", **options):
    (segment,) = stnn.Index(X, metric, copy=False, **options)._segments
    return choice.choose_spec(segment, 0, query_count, 10, 2, None).name


def create_arguments(X, queries, metric="euclidean", k=10):
    return source_of(X, metric)._replace(queries=queries, k=k)


@pytest.mark.parametrize(
    ("X", "queries", "metric", "expected"),
    [
        (FULL[:100, :4], 30, "euclidean", "exact scan"),
        (FULL[:, :2], 1, "euclidean", "exact scan"),
        (FULL[:, :2], 5000, "euclidean", "kd-tree"),
        (FULL[:, :2] / 10, 5000, "haversine", "kd-tree"),
        (FULL[:, :2], 5000, "inner_product", "screened scan"),
        (FULL, 20_000, "euclidean", "screened scan"),
        (HIDDEN, 20_000, "euclidean", "kd-tree"),
        (FULL[:, :16] * [1e4, *np.ones(15)], 20_000, "euclidean", "kd-tree"),
    ],
    ids=["tiny", "one query", "a map", "a globe", "no norm", "30 dimensions", "3 of 30", "one dominant column"],
)
def test_auto_follows_the_job_and_the_dimension(X, queries, metric, expected):
    assert choose_name(X, queries, metric) == expected


def test_a_named_algorithm_is_used():
    assert choose_name(FULL[:500], 1, algorithm="kd_tree") == KD_TREE
    assert choose_name(FULL[:, :2], 5000, algorithm="brute").endswith("scan")


def test_served_queries_amortize_one_tree_and_one_profile(monkeypatch):
    profiles, specs = [], []
    monkeypatch.setattr(choice, "TreeProfile", lambda *arguments: profiles.append(1) or TreeProfile(*arguments))
    (segment,) = stnn.Index(HIDDEN, copy=False)._segments
    for query_count in np.geomspace(1, 1e6, 200).astype(int).tolist():
        spec = choice.choose_spec(segment, 0, query_count, 10, 2, None)
        specs += [spec] * all(spec is not each for each in specs)
    names = [each.name for each in specs]
    assert (names[0], spec.name, names.count(KD_TREE), len(profiles)) == (EXACT_SCAN, KD_TREE, 1, 1)
    assert len(specs) <= 5


def test_a_restored_tree_serves_even_one_query(tmp_path):
    stnn.Index(FULL[:, :3]).save(tmp_path / "index")
    (segment,) = stnn.Index.load(tmp_path / "index")._segments
    assert choice.choose_spec(segment, 1, 1, 10, 1, None) is segment.engines[KD_TREE][0]


def test_codes_are_planned_again_for_a_much_larger_job():
    (segment,) = stnn.Index(FULL, algorithm="brute")._segments
    small, similar, large = (choice.choose_spec(segment, 0, count, 10, 1, None) for count in (200, 800, 50_000))
    assert small is similar
    assert (large.name, large.query_count) == (SCREENED_SCAN, 50_000)


def test_a_tiny_call_uses_the_exact_scan_even_if_codes_exist():
    index = stnn.Index(FULL[:2000], algorithm="brute")
    index.prepare()
    assert [index.explain(FULL[:count]).engine for count in (1, 50)] == [EXACT_SCAN, SCREENED_SCAN]


@pytest.mark.parametrize("mode", [TopK(7), RADIUS])
def test_a_plan_that_mixes_engines_rows_and_queries_gives_the_same_bits(mode):
    X, Q = FULL[:900, :4], FULL[900:960, :4]
    index, rows, queries = stnn.Index(X), np.arange(900), np.arange(60)
    (segment,) = index._segments
    plan = [
        Step(segment, EngineSpec(KD_TREE), queries=queries[::2]),
        Step(segment, EngineSpec(SCREENED_SCAN, screen="dot"), queries=queries[1::2], rows=rows[::3]),
        Step(segment, None, queries=queries[1::2], rows=rows[1::3]),
        Step(
            segment,
            EngineSpec(LISTED_SCAN, row_list=rows[2::3].copy()),
            queries=queries[1::2],
            query_data=np.tile([0, 300], (30, 1)),
        ),
    ]
    result = execute_plan(plan, request_of(Q, 1.0)._replace(mode=mode), mode.allocate_result(len(Q)))
    assert_same_bits(result, index.search(Q, 7, max_distance=1.0) if mode.k else index.search_radius(Q, 1.0))


def test_queries_with_too_many_hits_for_the_tree_go_to_the_exact_scan():
    index, stats = stnn.Index(FULL[:500, :2]), SearchStats()
    plan = [Step(index._segments[0], EngineSpec(KD_TREE, max_hits_per_query=100))]
    hits = execute_plan(plan, request_of(FULL[:3, :2], 3.0, stats=stats), None)
    assert_same_bits(hits, index.search_radius(FULL[:3, :2], 3.0))
    assert (stats.totals["passed_to_a_scan"], stats.totals["hits"]) == (3, len(hits.indices))


@pytest.mark.parametrize("algorithm", ["kd_tree", "stnnfr"])
def test_a_requested_tree_that_cannot_prune_is_replaced_by_a_scan(algorithm):
    X, Q = FULL[:4000], FULL[4000:4500]
    index = stnn.Index(X, algorithm=algorithm)
    assert index.explain(Q).details["passed_to_a_scan"] >= 1
    assert_same_bits(index.search(Q), stnn.search(X, Q, algorithm="brute"))


def test_the_running_check_replaces_a_narrow_tree_for_queries_at_the_center_of_a_sphere():
    X = FULL[:, :5] / np.linalg.norm(FULL[:, :5], axis=1, keepdims=True)
    index, Q = stnn.Index(X), FULL[:4000, 5:10] / 100
    assert "passed_to_a_scan" not in index.explain(X[:4000] * 1.01).details
    assert index.explain(Q).details["passed_to_a_scan"] == 1
    assert_same_bits(index.search(Q), stnn.search(X, Q, algorithm="brute"))


@pytest.mark.parametrize(("algorithm", "is_prepared"), [("auto", False), ("brute", False), ("auto", True)])
def test_queries_far_from_the_subspace_of_the_rows_verify_as_few_rows_as_without_projection(algorithm, is_prepared):
    index = stnn.Index(HIDDEN, algorithm=algorithm)
    if is_prepared:
        index.prepare()
    Q, stats = 3 * FULL[:4000], SearchStats()
    unprojected = [Step(stnn.Index(HIDDEN)._segments[0], EngineSpec(SCREENED_SCAN, screen="dot"))]
    execute_plan(unprojected, request_of(Q, stats=stats)._replace(mode=TopK(5)), TopK(5).allocate_result(len(Q)))
    explanation = index.explain(Q, 5)
    assert "scored" not in explanation.details
    assert explanation.verified < 1.5 * stats.totals["verified"] / len(Q) < len(HIDDEN) / 20


def test_a_tiny_radius_does_not_coarsen_the_codes():
    X, Q = FULL * 0.9 ** np.arange(30), FULL[:16_000, ::-1] * 0.9 ** np.arange(30)
    after_radius, after_nearest = (stnn.Index(X, algorithm="brute") for _ in range(2))
    after_radius.search_radius(Q, 1e-9)
    after_nearest.search(Q, 10)
    assert after_radius.explain(Q[:50], 10).verified == after_nearest.explain(Q[:50], 10).verified


def test_the_radius_changes_the_choice():
    X, Q = FULL[:, :14], FULL[:20_000, 14:28]
    assert [stnn.Index(X).explain(Q, radius=radius).engine for radius in (0.01, 2.0)] == [KD_TREE, SCREENED_SCAN]


@pytest.mark.parametrize("scale", [0, 1e-320, 1e307])
def test_the_tree_profile_handles_any_scale(scale):
    source = create_arguments(FULL[:2000, :12] * scale, 1000)
    with np.errstate(all="raise", under="ignore"):
        assert 10 <= TreeProfile(source.rows, source.metric, 512).estimate_counts(10).scored <= 2000


@pytest.mark.parametrize(
    ("algorithm", "device", "metric", "params", "message"),
    [
        ("ball", None, "euclidean", {}, "Unknown algorithm 'ball'"),
        (None, None, "euclidean", {}, "Unknown algorithm None"),
        ("auto", "gpu", "euclidean", {}, "Unknown device 'gpu'"),
        ("auto", 0, "euclidean", {}, "Unknown device 0"),
        ("kd_tree", "cuda", "euclidean", {}, "CPU only"),
        ("auto", "cuda", lambda a, b: 0.0, {}, "CPU only"),
        ("kd_tree", None, "inner_product", {}, "cannot bound the metric 'inner_product'"),
        ("kd_tree", None, "hamming", {}, "cannot bound the metric 'hamming'"),
        ("auto", None, "euclidean", {"nlist": 4}, "Unknown algo_params entry 'nlist'"),
        ("auto", None, "euclidean", {"rings": 4}, "needs algorithm='stnnfr'"),
        ("kd_tree", None, "euclidean", {"leaf_size": 0}, "leaf_size must be a positive integer"),
        ("kd_tree", None, "euclidean", {"leaf_size": 2.5}, "leaf_size must be a positive integer"),
    ],
)
def test_impossible_options_raise(algorithm, device, metric, params, message):
    with pytest.raises(ValueError, match=message):
        check_algorithm(algorithm, device, create_arguments(FULL[:10], 1, metric)._replace(params=params))


@pytest.mark.parametrize("algorithm", ["kd_tree", "stnnfr"])
def test_trees_reject_sparse_rows(algorithm):
    with pytest.raises(ValueError, match="needs dense rows"):
        check_algorithm(algorithm, None, create_arguments(sparse.csr_array(FULL[:10]), 1))


def test_a_long_lived_index_builds_for_its_first_query_and_a_borrowed_one_for_its_second():
    X = np.random.default_rng(0).random((100_000, 2))
    kept, borrowed = stnn.Index(X), stnn.Index(X, copy=False)
    assert kept.explain(X[0], k=1).engine == "kd-tree"
    assert [borrowed.explain(X[0], k=1).engine for _ in range(2)] == ["exact scan", "kd-tree"]


def test_single_queries_get_a_tree_where_batches_get_a_scan():
    X = FULL[:, :11]
    assert stnn.Index(X).explain(X[0]).engine == "kd-tree"
    index = stnn.Index(X)
    assert index.explain(X[:2000] + 0.5).engine == "screened scan"
    engines = [index.explain(query).engine for query in X[:500]]
    assert (engines[0], engines[-1]) == ("screened scan", "kd-tree")
    assert index.explain(X[:2000] + 0.5).engine == "screened scan"


@pytest.mark.parametrize(
    ("metric", "p"),
    [(name, None) for name in ("manhattan", "canberra", "braycurtis", "hamming", "jaccard", "jensenshannon")]
    + [("minkowski", p) for p in (0.5, 2.5, 3)],
)
def test_a_large_job_in_many_dimensions_gets_a_screen(metric, p):
    X = np.random.default_rng(0).dirichlet(np.ones(96), 20_000)
    assert choose_name(X, 1000, metric, p=p, algorithm="brute") == "screened scan"
