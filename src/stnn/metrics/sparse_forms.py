"""How each metric splits into a part per row and a sum over the features that two rows share.

Values become float32 codes. The overlap of two rows is the sum of `gain(query code, row code)` over their
shared features, and a row's size is its overlap with itself. docs/internals/sparse.md derives the bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stnn.core.errors import ArgumentValueError
from stnn.kernels.compiler.jit import inline
from stnn.metrics.base import Metric

# What the overlap S, the sizes A and B, and the distance d have to do with each other.
POWER_SUM = 0  # d^root >= A + B - 2S
COUNT = 1  # d * factor >= A + B - 2S, and the sizes count non-zeros
ANGLE = 2  # d^root * factor >= 1 - S
INNER = 3  # d = -S
RATIO = 4  # d >= 1 - 2S / (A + B)
JACCARD = 5  # d / (2 - d) = 1 - 2S / (A + B)
CORRELATION = 6  # d = 1 - S + a term of the query times a term of the row
PEAK = 7  # d >= the largest value of either row that the other lacks; there is no overlap

# Higher powers underflow in float32, and the distance is then close to the largest difference.
_HIGHEST_POWER = 64
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Form(NamedTuple):
    kind: int
    power: float = 1.0  # a code is a value to this power
    squared: bool = True  # whether a size sums the squares of the codes, or their magnitudes
    signed: bool = True  # whether codes keep the signs of their values
    tight: bool = True  # whether the bound is as a rule the distance itself
    root: float = 1.0
    factor: float = 1.0
    p: float = 1.0  # the power of a POWER_SUM or a PEAK
    # Distances of rows that share no feature, for the kinds where these do not depend on the values.
    disjoint: float = 1.0
    both_empty: float = 0.0
    cosine: bool = False  # whether the distance as a rule needs only the shared features and two lengths


# Each gain is 0 where the row's code is, and otherwise never -0.0.
@inline
def product(q: np.float32, x: np.float32) -> np.float32:
    return q * x


@inline
def smaller(q: np.float32, x: np.float32) -> np.float32:
    """The smaller magnitude, or 0 for opposite signs."""
    aligned = x if q > 0 else -x
    aligned = aligned if aligned < abs(q) else abs(q)
    return aligned if aligned > 0 else _ZERO


@inline
def mean(q: np.float32, x: np.float32) -> np.float32:
    return (q + x) * _HALF if x != 0 else _ZERO


@inline
def agreement(q: np.float32, x: np.float32) -> np.float32:
    return (_ONE if q == x else _HALF) if x != 0 else _ZERO


@inline
def closeness(q: np.float32, x: np.float32) -> np.float32:
    return _ONE - _HALF * abs(q - x) / (abs(q) + abs(x)) if x != 0 else _ZERO


Gain = Callable[[np.float32, np.float32], np.float32]

_EUCLIDEAN = Form(POWER_SUM, root=2.0, p=2.0)
_HELLINGER = Form(ANGLE, power=0.5, root=2.0)
_FORMS: dict[str, tuple[Form, Gain]] = {
    "euclidean": (_EUCLIDEAN, product),
    "seuclidean": (_EUCLIDEAN, product),
    "sqeuclidean": (_EUCLIDEAN._replace(root=1.0), product),
    "manhattan": (Form(POWER_SUM, squared=False), smaller),
    "chebyshev": (Form(PEAK, p=math.inf), product),
    "cosine": (Form(ANGLE, both_empty=1.0, cosine=True), product),
    "correlation": (Form(CORRELATION, both_empty=1.0), product),
    "inner_product": (Form(INNER, disjoint=0.0), product),
    "canberra": (Form(COUNT), closeness),
    "hamming": (Form(COUNT), agreement),
    "braycurtis": (Form(RATIO, squared=False), smaller),
    "jaccard": (Form(JACCARD, power=0.0, signed=False), product),
    "hellinger": (_HELLINGER, product),
    "jensenshannon": (
        _HELLINGER._replace(tight=False, factor=1 / math.log(2), disjoint=math.sqrt(math.log(2))),
        product,
    ),
}
SPARSE_METRICS = (*_FORMS, "minkowski")


def check_sparse_support(metric: Metric) -> None:
    if metric.name not in SPARSE_METRICS:
        advice = f" Pass X.toarray(), or choose from {', '.join(SPARSE_METRICS)}."
        prefix = f"The {metric.name} metric needs dense rows, but "
        raise ArgumentValueError("X", "is sparse", prefix=prefix, suffix=advice)


def _minkowski(p: float) -> tuple[Form, Gain]:
    if p > _HIGHEST_POWER:
        return Form(PEAK, p=p), product
    form = Form(POWER_SUM, power=p, squared=False, signed=False, tight=False, root=p, p=p)
    if 1 < p < 2:
        return form._replace(power=p / 2, squared=True), product
    return form, smaller if p < 1 else mean


def form_of(metric: Metric, width: int) -> tuple[Form, Gain]:
    form, gain = _minkowski(float(metric.options["p"])) if metric.name == "minkowski" else _FORMS[metric.name]
    return form._replace(factor=float(width)) if metric.name == "hamming" else form, gain
