"""Plain data that names an engine and its options. The planner writes it, and the engine follows it."""

from typing import Any, NamedTuple

from stnn.core.results import Array
from stnn.core.sampling import MISS_RATE

# `Index.explain` reports these names, and a saved index records them.
EXACT_SCAN, LISTED_SCAN, SCREENED_SCAN, KD_TREE = "exact scan", "listed scan", "screened scan", "kd-tree"
SPARSE, PAIRWISE, GPU_SCAN, GPU_TREE = "sparse", "plain", "gpu", "gpu tree"
DOT_SCREEN, GAP_SCREEN, BIT_SCREEN, TERM_SCREEN = "dot", "gap", "bit", "term"


class CodeOptions(NamedTuple):
    """The layout of the dot-product screen's codes."""

    width: int | None = None  # the coordinates to project onto; None keeps all
    cell_count: int = 0
    own_origins: bool = False  # whether each cell's codes are relative to its center


class EngineSpec(NamedTuple):
    name: str = EXACT_SCAN
    query_count: int = 0  # the job that the engine is built for
    k: int = 0
    device: str | None = None
    screen: str | None = None
    code_options: CodeOptions = CodeOptions()
    code_plan: Any = None  # a `dot_plan.CodePlan` that the planner has already fitted; it replaces `code_options`
    row_list: Array | None = None  # for the listed scan; `Request.query_data` holds each query's range of it
    miss_rate: float = MISS_RATE  # the probability that a sampled radius holds fewer than k rows
    # A tree query is one kernel call. With more hits, the exact scan responds to Ctrl-C sooner.
    max_hits_per_query: int = 1 << 21
    # The cost of waking a thread, and of exchanging the GIL with it between kernels.
    min_seconds_per_thread: float = 4e-4
