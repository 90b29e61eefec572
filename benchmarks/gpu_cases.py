"""The jobs of the GPU benchmark, on data that is generated on the device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse


def create_normal(row_count: int, width: int) -> torch.Tensor:
    return torch.randn(row_count, width, device="cuda")


def create_uniform(row_count: int, width: int) -> torch.Tensor:
    return torch.rand(row_count, width, device="cuda")


def create_clusters(row_count: int, width: int, count: int = 1000, spread: float = 0.3) -> torch.Tensor:
    labels = torch.randint(count, (row_count,), device="cuda")
    return create_normal(row_count, width).mul_(spread).add_(create_normal(count, width)[labels])


def create_embeddings(row_count: int, width: int) -> torch.Tensor:
    """Unit vectors with a shared mean and a power-law spectrum, like those of a text model."""
    scales, rotation = (
        torch.arange(1, width + 1, device="cuda") ** -0.5,
        torch.linalg.qr(create_normal(width, width))[0],
    )
    points = (create_clusters(row_count, width, 5000, 0.7) * scales) @ rotation
    return torch.nn.functional.normalize(points + 0.1 * create_normal(1, width))


def create_heavy_tails(row_count: int, width: int) -> torch.Tensor:
    return create_normal(row_count, width) * create_normal(row_count, 1).exp()


def create_unscaled(row_count: int, width: int) -> torch.Tensor:
    return create_normal(row_count, width) * 10 ** torch.linspace(0, 5, width, device="cuda")


def create_documents(row_count: int, width: int) -> sparse.csr_array:
    """Up to 20 values a row, in columns whose frequencies follow Zipf's law."""
    rng, count = np.random.default_rng(0), 20 * row_count
    columns = np.minimum(rng.zipf(1.2, count), 50 * width) * 7919 % width
    rows = sparse.csr_array((rng.random(count, np.float32), columns, np.arange(0, count + 1, 20)), (row_count, width))
    rows.sum_duplicates()
    return rows


class Case(NamedTuple):
    name: str
    create: Callable[[int, int], Any]
    row_count: int
    width: int
    k: int = 10
    query_count: int = 10_000  # 0 for a self-search
    metric: str = "euclidean"
    mode: str = "search"  # of a built index; or "radius", "masked", "with build" or "from host"
    target_seconds: float | None = None
    # The speed-up required over each peer: "float32" and "bfloat16" for PyTorch, and "CPU" for stnn with its build.
    peers: dict[str, float | None] = {}  # noqa: RUF012

    def __str__(self) -> str:
        queries = f"{self.query_count:,} queries" if self.query_count else "self"
        parts = [f"{self.name} {self.row_count:,} x {self.width:,}", queries, f"k={self.k}"]
        return "gpu/" + ", ".join(parts + [each for each in (self.metric, self.mode) if each not in _DEFAULTS])


_DEFAULTS, _MILLION = ("euclidean", "search"), 1_000_000
_TORCH_TARGETS: dict[str, float | None] = {"float32": 5, "bfloat16": 2}
_TORCH: dict[str, float | None] = {"float32": None}
_CPU: dict[str, float | None] = {"CPU": 1}
_normal = functools.partial(Case, "normal", create_normal)
_uniform = functools.partial(Case, "uniform", create_uniform)
_create_tight_clusters = functools.partial(create_clusters, count=100, spread=0.01)
_create_loose_clusters = functools.partial(create_clusters, count=100, spread=0.5)

CASES = [
    *(_normal(_MILLION, width, k, peers=_TORCH_TARGETS) for width in (128, 768) for k in (10, 100)),
    _normal(90_000, 450, 15, peers=_TORCH_TARGETS),
    _normal(10 * _MILLION, 128, target_seconds=10_000 / 370_000),
    _normal(65_536, 256, 16, 8192, target_seconds=1.3e-3),
    _normal(_MILLION, 128, query_count=1, target_seconds=2e-4, peers=_TORCH),
    _uniform(_MILLION, 3, 30, 0, mode="with build", target_seconds=5e-3, peers=_CPU),
    _uniform(10 * _MILLION, 3, 30, 0, mode="with build", target_seconds=35e-3, peers=_CPU),
    _normal(_MILLION, 128, query_count=32, peers=_TORCH),
    _normal(10_000, 128, query_count=1000, peers=_TORCH),
    _normal(_MILLION, 128, 1000, peers=_TORCH),
    _normal(200_000, 4096, peers=_TORCH),
    *(_normal(_MILLION, 128, mode=mode) for mode in ("radius", "masked", "with build")),
    _normal(_MILLION, 128, mode="from host", peers=_CPU),
    Case("embeddings", create_embeddings, _MILLION, 768, metric="cosine", peers=_TORCH),
    Case("clusters", create_clusters, _MILLION, 128, peers=_TORCH),
    Case("tight clusters", _create_tight_clusters, _MILLION, 128, mode="with build", peers=_CPU),
    Case("heavy tails", create_heavy_tails, _MILLION, 50, 15, peers=_TORCH),
    Case("unscaled", create_unscaled, _MILLION, 20, mode="with build", peers=_CPU),
    *(_uniform(_MILLION, width, query_count=100_000, mode="with build", peers=_CPU) for width in (2, 8)),
    _normal(200_000, 128, query_count=2000, metric="manhattan", mode="with build", peers=_CPU),
    _normal(200_000, 128, query_count=2000, metric="chebyshev", mode="with build", peers=_CPU),
    Case("sparse", create_documents, 200_000, 100_000, 10, 0, "cosine", "from host", peers=_CPU),
    Case("clusters", _create_loose_clusters, _MILLION, 50, 15, 0, mode="with build", peers=_CPU),
    Case("embeddings", create_embeddings, 500_000, 384, 15, 0, "cosine", "with build", peers=_TORCH),
    _normal(_MILLION, 128, 15, 0, mode="with build", peers=_TORCH),
]
