"""Compile the kernels for a GPU that need not be present, exactly as the engine launches them.

    python -m tests.gpu.offline 90 [--all]

Prints a JSON list that describes each compiled kernel. `--all` takes every metric through every kernel.
It needs a process of its own, since it replaces Triton's driver and cannot share one with the interpreter.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from scipy import sparse
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import stnn
from stnn.core import gpu_availability as availability
from stnn.engines.gpu import driver, engine, hardware, planning, scan
from tests.gpu.samples import create_clusters
from tests.metric_reference import CASES, Case

EUCLIDEAN, MANHATTAN = Case("euclidean"), Case("manhattan")


class Compiler:
    """Turns each launch into a compilation. No kernel runs, so a search reads whatever was in memory."""

    def __init__(self, capability):
        self.kernels, self.label = {}, ""
        target, run = GPUTarget("cuda", capability, 32), JITFunction.run
        methods = {"get_current_target": lambda: target, "get_current_device": int, "get_current_stream": int}
        triton.runtime.driver.set_active(SimpleNamespace(**methods))

        def compile_only(function, *arguments, warmup, **options):
            kernel = run(function, *arguments, warmup=True, **options)
            self.kernels.setdefault(kernel.hash, (self.label, kernel))

        JITFunction.run = compile_only
        host = hardware.Hardware(torch.device("cpu"), 132, hardware.HOPPER if capability == 90 else hardware.AMPERE)
        hardware.INTERPRETED, driver.find_hardware = True, lambda name: host
        availability.check_device = engine.check_device = lambda name: None

    def search(self, label, case, width=20, row_count=1300, query_count=7, k=2, convert=np.float32, **options):
        self.label, X, Q = label, case.rows(row_count, width), case.rows(query_count, width)
        radius = options.pop("radius", None)
        filters = {"where": np.arange(row_count) > 0} if options.pop("filtered", False) else {}
        options = {"algorithm": "brute", "device": "cuda", **case.options(X.shape[1]), **options}
        index = stnn.Index(convert(X), **options)
        # Garbage results are no reason to stop.
        with contextlib.suppress(ValueError):
            index.search(convert(Q), k, **filters) if radius is None else index.search_radius(Q, radius, **filters)

    def search_cells(self, label, width):
        """With the screen, then with the tile kernel."""
        self.label, X = label, create_clusters(5000, width)
        for source in (scan.Screen, lambda rows, *_: scan.Tiles(rows)):
            with (
                mock.patch.object(planning, "SECONDS_PER_CODE_PRODUCT", 1e-6),
                mock.patch.object(scan, "Screen", source),
                contextlib.suppress(ValueError),
            ):
                stnn.search(X, X[:3], 2, device="cuda")


def describe(label, kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    ptx = kernel.asm["ptx"]
    return {
        "label": label,
        "name": kernel.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "products": sorted(set(re.findall(r"\bw?g?mma\.\S*m\d+n\d+k\d+\S*", ptx))),
        "fused": "fma.rn.f64" in ptx,
        "approximate": sorted(set(re.findall(r"\w+\.approx\S*f64", ptx))),
    }


def compile_kernels(capability, everything):
    compiler = Compiler(capability)
    np.seterr(all="ignore")
    search = compiler.search
    for sizes, prefix in (
        ({}, ""),
        ({"row_count": 1280, "query_count": 1, "k": 1}, "again "),
        ({"row_count": 4097, "query_count": 272, "k": 33}, "again "),
    ):
        search(prefix + "narrow", EUCLIDEAN, 128, **sizes)
        search(prefix + "wide", EUCLIDEAN, 450, **sizes)
        search(prefix + "dense", MANHATTAN, filtered=True, **sizes)
        search(prefix + "sparse", Case("cosine"), convert=sparse.csr_array, **sizes)
        search(prefix + "tree", EUCLIDEAN, 3, algorithm="kd_tree", **sizes)
    search("tree radius", MANHATTAN, 2, algorithm="kd_tree", radius=1.0, filtered=True)
    compiler.search_cells("cells", 20)
    if everything:
        compiler.search_cells("cells", 200)
        for width in (1, 20, 64, 100, 128, 129, 450, 768):
            for filtered in (False, True):
                search(f"width {width} filtered {filtered}", EUCLIDEAN, width, filtered=filtered)
        for dtype in (np.bool_, np.int8, np.uint16, np.int64, np.uint64, np.float16, np.float64):

            def convert(rows, dtype=dtype):
                return np.abs(rows).astype(dtype)

            search(str(dtype), EUCLIDEAN, convert=convert)
            search(f"{dtype} tree", EUCLIDEAN, 8, convert=convert, algorithm="kd_tree")
    seen = set()
    for case in CASES:
        if everything:
            search(f"{case} dense", case)
            search(f"{case} narrow", case, 2, algorithm="auto")
            if case.metric not in ("mahalanobis", "haversine", "haversine_km"):
                search(f"{case} sparse", case, convert=sparse.csr_array)
        elif case.metric.removesuffix("_km") not in seen:
            # What is particular to a metric does not depend on the GPU, so the two take the metrics in turn.
            seen.add(case.metric)
            if len(seen) % 2 == (capability == 90):
                search(str(case), case, 2, algorithm="auto")
    return [describe(*each) for each in compiler.kernels.values()]


if __name__ == "__main__":
    print(json.dumps(compile_kernels(int(sys.argv[1]), "--all" in sys.argv)))
