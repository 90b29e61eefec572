"""Building the engine that a spec names. An engine's module is imported on first use."""

from typing import Any

from stnn.core.threads import get_thread_count
from stnn.engines import specs
from stnn.engines.base import BuildArguments, Engine
from stnn.engines.specs import EngineSpec
from stnn.kernels.compiler.lazy import load_module
from stnn.planner.screens import choose_screen
from stnn.segments import Segment, check_files

_ENGINE_CLASSES = {
    specs.EXACT_SCAN: ("stnn.engines.brute", "ExactScan"),
    specs.LISTED_SCAN: ("stnn.engines.brute", "ListedScan"),
    specs.SCREENED_SCAN: ("stnn.engines.scan.screened", "ScreenedScan"),
    specs.KD_TREE: ("stnn.engines.tree.engine", "KdTree"),
    specs.SPARSE: ("stnn.engines.sparse.engine", "SparseEngine"),
    specs.PAIRWISE: ("stnn.engines.pairwise", "PairwiseEngine"),
    specs.GPU_SCAN: ("stnn.engines.gpu.engine", "GpuEngine"),
    specs.GPU_TREE: ("stnn.engines.gpu.engine", "GpuTree"),
}


def build_engine(segment: Segment, spec: EngineSpec, n_jobs: int | None, structure: Any = None) -> Engine:
    config, (module, name) = segment.config, _ENGINE_CLASSES[spec.name]
    params = config.params | {"device": spec.device} if spec.device else config.params
    source = BuildArguments(
        segment.rows, config.metric, get_thread_count(n_jobs), spec.query_count, spec.k, params, spec
    )
    return getattr(load_module(module), name)(source, structure)


def get_engine(segment: Segment, spec: EngineSpec, n_jobs: int | None) -> Engine:
    """Return the segment's engine for `spec`. A new one replaces any engine of the same name."""
    built = segment.engines.get(spec.name)
    if built is None or built[0] is not spec:
        with segment.lock.get():
            built = segment.engines.get(spec.name)
            if built is None or built[0] is not spec:
                check_files((segment,))
                built = spec, build_engine(segment, spec, n_jobs)
                segment.engines = segment.engines | {spec.name: built}
    return built[1]


def restore_engine(segment: Segment, name: str, structure: Any, threads: int) -> None:
    """Give a segment the engine whose `structure` was saved with its rows."""
    if name not in _ENGINE_CLASSES:
        raise ValueError(f"Unknown engine {name!r}.")
    screen = choose_screen(segment.rows, segment.config.metric) if name == specs.SCREENED_SCAN else None
    spec = segment.history.specs[name] = EngineSpec(name, getattr(structure, "planned_queries", 0), screen=screen)
    segment.engines = segment.engines | {name: (spec, build_engine(segment, spec, threads, structure))}
