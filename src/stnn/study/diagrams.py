"""Figures 1 to 3: the method in two dimensions, with the radii that it computes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from stnn.core.results import Array
from stnn.stnnfr.ball import ring_edges
from stnn.stnnfr.geometry import radius
from stnn.stnnfr.options import Options
from stnn.study.samples import sample_normal, sample_uniform_ball

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc3311", "#7a5195", "#555555")
_BLUE, _RED, _GRAY = COLORS[0], COLORS[3], "#999999"


def _compute_bounding_ball(rows: Array) -> tuple[Array, float]:
    centroid = rows.mean(axis=0)
    return centroid, float(np.linalg.norm(rows - centroid, axis=1).max())


def _draw_circle(axes: Axes, center: Array, ball_radius: float, color: str, label: str = "", style: str = "-") -> None:
    axes.add_patch(Circle((center[0], center[1]), ball_radius, fill=False, color=color, label=label, linestyle=style))
    axes.autoscale_view()
    axes.set_aspect("equal")
    axes.set_axis_off()


def draw_sample_space() -> Figure:
    figure, rng = Figure(figsize=(9, 3.4), layout="constrained"), np.random.default_rng(0)
    figure.suptitle("The ball around the centroid that holds every training row")
    rows = sample_uniform_ball(rng, 300, 3)
    centroid, ball_radius = _compute_bounding_ball(rows)
    space = figure.add_subplot(1, 3, 1, projection="3d", title="uniform ball, p = 3")
    azimuth, polar = np.meshgrid(np.linspace(0, 2 * np.pi, 19), np.linspace(0, np.pi, 13))
    shell = np.array([np.cos(azimuth) * np.sin(polar), np.sin(azimuth) * np.sin(polar), np.cos(polar)])
    space.plot_wireframe(*(centroid[:, None, None] + ball_radius * shell), color=_GRAY, linewidth=0.4)
    space.plot(*rows.T, ".", color=_BLUE, markersize=3)
    space.plot(*centroid[:, None], "+", color=_RED, markersize=10)
    space.set_box_aspect((1, 1, 1), zoom=1.5)
    space.set_axis_off()
    for index, (title, sample) in enumerate(
        {"normal, p = 2": sample_normal, "uniform ball, p = 2": sample_uniform_ball}.items(), 2
    ):
        axes, rows = figure.add_subplot(1, 3, index, title=title), sample(rng, 300, 2)
        centroid, ball_radius = _compute_bounding_ball(rows)
        farthest = rows[np.linalg.norm(rows - centroid, axis=1).argmax()]
        axes.plot(*rows.T, ".", color=_BLUE, markersize=3)
        axes.plot(*np.array([centroid, farthest]).T, "-+", color=_RED, markevery=[0], markersize=10)
        axes.annotate("r", (centroid + 3 * farthest) / 4, (5, 5), textcoords="offset points", color=_RED, size=13)
        _draw_circle(axes, centroid, ball_radius, "black")
    return figure


def draw_radius_growth() -> Figure:
    figure, k = Figure(figsize=(7.2, 4.2), layout="constrained"), 12
    figure.suptitle(f"The radius grows until it holds k = {k} rows")
    rows, query, axes = sample_uniform_ball(np.random.default_rng(4), 120, 2), np.array([0.5, 0.3]), figure.subplots()
    centroid, ball_radius = _compute_bounding_ball(rows)
    distances = np.linalg.norm(rows - query, axis=1)
    kth = np.sort(distances)[k - 1]
    axes.plot(*rows[distances > kth].T, ".", color=_GRAY)
    axes.plot(*rows[distances <= kth].T, "o", color=_BLUE, markersize=4, label=f"the {k} nearest rows")
    axes.plot(*query, "*", color=_RED, markersize=11, label="the query")
    _draw_circle(axes, centroid, ball_radius, "black", "the training ball")
    _draw_circle(axes, query, kth, _BLUE, "the unknown k-th distance")
    for iteration, tau in enumerate(Options(None, None).schedule(k, len(rows)), 1):
        search_radius = ball_radius * radius(2, np.linalg.norm(query - centroid) / ball_radius, tau)
        inside_count = int((distances <= search_radius).sum())
        label = f"iteration {iteration}: τ = {tau:.1f} holds {inside_count} rows"
        _draw_circle(axes, query, search_radius, _RED, label, "-" if inside_count >= k else "--")
        if inside_count >= k:
            break
    figure.legend(loc="outside right center", frameon=False)
    return figure


def draw_ring_groups() -> Figure:
    figure, rings = Figure(figsize=(7.2, 4.2), layout="constrained"), 3
    figure.suptitle(f"Queries share a radius within each of G = {rings} rings of equal volume")
    queries, axes = 1.15 * sample_uniform_ball(np.random.default_rng(1), 160, 2), figure.subplots()
    edges = ring_edges(np.linalg.norm(queries, axis=1), rings, 2)
    for group, edge in enumerate(np.unique(edges[edges <= 1]), 1):
        label = f"group {group}: solved at d = {edge:.2f} r"
        axes.plot(*queries[edges == edge].T, "o", color=COLORS[group - 1], markersize=4, label=label)
        _draw_circle(axes, np.zeros(2), edge, COLORS[group - 1])
    axes.plot(*queries[edges > 1].T, "x", color=_RED, markersize=4, label=f"group {rings + 1}: each at its own d")
    axes.plot(0, 0, "+", color="black", markersize=10, label="the centroid")
    figure.legend(loc="outside right center", frameon=False)
    return figure
