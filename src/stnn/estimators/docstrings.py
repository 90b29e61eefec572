"""The numpydoc text that several public names share, and the decorator that inserts it."""

import inspect
import re
import textwrap
from collections.abc import Callable
from string import Template

_ROWS = "{array-like, data frame, sparse matrix} of shape"
_NO_EFFECT = "Has no effect. Accepted for compatibility with cuML."

# The type and the description of a parameter. Its default comes from the signature.
type Entry = tuple[str, str]

TRAINING_ROWS = f"{_ROWS} (n_samples, n_features)", "The training rows."
QUERIES = f"{_ROWS} (n_queries, n_features)", "The queries."
TRUE_TARGETS = "array-like of shape (n_queries,) or (n_queries, n_outputs)", "The true targets."
SCORE_WEIGHTS = "array-like of shape (n_queries,)", "The weight of each query in the score."
IGNORED = "object", "Ignored."
K_OVERRIDE = "int", "The number of neighbors. None means the constructor's value."

_PARAMETERS: dict[str, Entry] = {
    "X": (QUERIES[0] + " or None", "The queries. None means the training rows, each excluded from its own neighbors."),
    "y": ("array-like of shape (n_samples,) or (n_samples, n_outputs)", "The targets of the training rows."),
    "n_neighbors": ("int", "The number of neighbors of each query."),
    "radius": ("float", "The largest distance of a neighbor, inclusive."),
    "weights": (
        '{"uniform", "distance"} or callable',
        'The weight of a neighbor: 1, or the inverse of its distance. Under "distance", if any neighbors are at '
        "distance 0, only they count. A callable maps an array of distances to an array of weights of the same shape.",
    ),
    "algorithm": (
        '{"auto", "brute", "kd_tree", "stnnfr"}',
        'The search algorithm. All give the same result. "ball_tree", "rbc", "ivfflat" and "ivfpq" mean "auto".',
    ),
    "leaf_size": ("int", 'Has no effect. To set the leaf size of the tree, pass ``algo_params={"leaf_size": ...}``.'),
    "metric": ("str or callable", 'A metric of `stnn.Index` or of SciPy, a function of two rows, or "precomputed".'),
    "p": ("float", 'The exponent of the "minkowski" metric.'),
    "metric_params": ("dict", "The options of the metric, as for `stnn.Index`."),
    "n_jobs": ("int", "The number of threads. None means all cores."),
    "algo_params": ("dict", "The options of the algorithm, as for `stnn.Index`."),
    "device": ("str", 'The device that searches, such as "cpu" or "cuda", as for `stnn.Index`.'),
    "verbose": ("bool or int", "Whether a search shows a progress bar."),
    "output_type": (
        "str",
        'The container of results, as in cuML: "input", "numpy", "pandas", "cupy", "cudf" or "numba".',
    ),
    "outlier_label": (
        'label, list of labels or "most_frequent"',
        "The prediction for a query without neighbors; a list has one label per column of `y`. "
        "With None, such a query raises `ValueError`.",
    ),
    "contamination": (
        '"auto" or float in (0, 0.5]',
        'The fraction of the training rows to label as outliers. "auto" labels those with a factor above 1.5.',
    ),
    "novelty": (
        "bool",
        "If True, `predict`, `decision_function` and `score_samples` evaluate new rows. "
        "If False, `fit_predict` labels the training rows.",
    ),
    "cv": (
        "int, splitter or iterable of (train, test) pairs",
        "The cross-validation splits. None means leave-one-out. With `groups` in `fit`, None leaves out each row's "
        "whole group, and a number of folds keeps each group in one fold. ``predict(None)`` and ``score(None, y)`` "
        "then leave out each row's group too.",
    ),
    "scoring": ("str or callable", "A scikit-learn scorer or its name. None means accuracy, or R² for a regressor."),
    "mode": ('{"connectivity", "distance"}', "Whether the entries of the graph are ones or distances."),
    "include_self": (
        'bool or "auto"',
        'Whether each row is its own first neighbor. "auto" means True for ``mode="connectivity"`` only.',
    ),
    "sample_weight": (
        "array-like of shape (n_samples,)",
        "A factor on the weight of each training row. Rows of weight 0 are never neighbors.",
    ),
    "groups": ("array-like of shape (n_samples,)", "The group of each row, for `match` and for cross-validation."),
    "return_distance": ("bool", "Whether to return the distances as well as the indices."),
    "sort_results": ("bool", "Has no effect, since results are always sorted by distance, then by index."),
    "**options": (
        "dict",
        "The filters of `stnn.Index.search`: `where`, `query_groups`, `match` and, except in a radius search, "
        "`max_distance`. cuML's `convert_dtype` and `two_pass_precision` are accepted and have no effect.",
    ),
    "ax": ("matplotlib.axes.Axes", "The axes to draw on. None creates a figure."),
    "client": ("distributed.Client", "None means the current client, or Dask's local scheduler if there is none."),
    "batch_size": ("int", "Small blocks of queries are searched together, up to this many rows."),
    "convert_dtype": ("bool", _NO_EFFECT),
    "two_pass_precision": ("bool", _NO_EFFECT),
    "streams_per_handle": ("int", _NO_EFFECT),
}

_FIT_ATTRIBUTES = """\
n_samples_fit_, n_features_in_ : int
    The shape of the training rows.
effective_metric_params_ : dict
    The options of the metric in use."""
_LOCAL_ATTRIBUTES = f"""\
{_FIT_ATTRIBUTES}
effective_metric_ : str or callable
    The metric in use, such as "euclidean" for "minkowski" with ``p=2``.
feature_names_in_ : ndarray of shape (n_features,)
    The column names, if the training rows were a data frame with string names."""
_FRAGMENTS = {
    "dask_attributes": _FIT_ATTRIBUTES,
    "attributes": _LOCAL_ATTRIBUTES,
    "classes_attribute": """\
classes_ : ndarray of shape (n_classes,), or list of ndarray
    The sorted class labels; a list has those of each column of `y`.""",
    "tuning_attributes": """\
n_neighbors_, weights_, best_params_, best_score_
    The best setting, which `predict` uses, and its score.
curve_ : Curve
    The score of every setting: `ks`, `weights`, and `scores` of shape (len(ks), len(weights)).
cv_results_ : dict
    The scores of each split, under the keys of `GridSearchCV`.""",
    "graph": """\
csr_matrix of shape (n_queries, n_samples)
    Each row is sorted by distance, then by index, and zero distances are stored. It is a `csr_array` under
    scikit-learn's ``sparse_interface="sparray"``.""",
}


def _format_parameter(parameter: inspect.Parameter, entries: dict[str, Entry]) -> str:
    name = f"**{parameter.name}" if parameter.kind == parameter.VAR_KEYWORD else parameter.name
    type_name, description = entries.get(parameter.name) or entries[name]
    default = "" if parameter.default is parameter.empty else f", default={parameter.default!r}".replace("'", '"')
    return f"{name} : {type_name}{default}\n{textwrap.indent(textwrap.fill(description, 100), '    ')}"


def document[Public: Callable[..., object]](**overrides: Entry) -> Callable[[Public], Public]:
    """Insert a Parameters section, built from the signature, before a docstring's first section, and expand `$name`.

    `overrides` replace the shared text of a parameter.
    """

    def decorate(public: Public) -> Public:
        if public.__doc__:  # `python -OO` removes docstrings.
            parameters = [each for each in inspect.signature(public).parameters.values() if each.name != "self"]
            entries = "\n".join(_format_parameter(each, _PARAMETERS | overrides) for each in parameters)
            summary, sections = re.split(r"\n\n(?=\w+\n---)", inspect.cleandoc(public.__doc__), maxsplit=1)
            sections = Template(sections).substitute(_FRAGMENTS)
            public.__doc__ = f"{summary}\n\nParameters\n----------\n{entries}\n\n{sections}\n"
        return public

    return decorate
