"""The options of a run, and the resulting environment of each library's process."""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

from stnn.core.threads import get_thread_count

PEERS = ("faiss", "scikit-learn", "intelex", "scipy", "pykdtree", "napf", "sparse_dot_topn", "numpy")
_BEYOND_AVX2 = ("avx512", "avx10", "avxvnni", "avxifma", "avxneconvert", "amx", "evex")


class Settings(NamedTuple):
    threads: int
    peers: tuple[str, ...] = PEERS
    avx2: bool = False  # whether every library is limited to AVX2
    time_limit: float = 4.0  # seconds for one run of a peer; above it, a subset of the queries is timed
    darwin: Path | None = None
    script: Path | None = None

    def get_cpu_features(self) -> dict[str, bool]:
        features = binding.get_host_cpu_features()
        return {
            name: enabled and not (self.avx2 and name.startswith(_BEYOND_AVX2)) for name, enabled in features.items()
        }

    @property
    def has_vnni(self) -> bool:
        return any(self.get_cpu_features().get(name) for name in ("avx512vnni", "avxvnni"))

    def build_environment(self, library: str = "stnn") -> dict[str, str]:
        """Return the environment variables for the process that times `library`."""
        features = self.get_cpu_features()
        variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        variables |= {f"{pool}_NUM_THREADS": str(self.threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        # faiss ships an OpenBLAS that misdetects newer processors as very old ones.
        if features.get("avx2") and (library == "faiss" or self.avx2):
            variables["OPENBLAS_CORETYPE"] = "SkylakeX" if features.get("avx512vl") else "Haswell"
        if self.avx2:
            variables |= {
                "NUMBA_CPU_FEATURES": ",".join("-+"[enabled] + name for name, enabled in sorted(features.items())),
                "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
                "FAISS_SIMD_LEVEL": "AVX2",
                "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            }
        return variables


def _parse_peer_names(text: str) -> tuple[str, ...]:
    names = tuple(text.split(","))
    if unknown := set(names) - set(PEERS):
        raise argparse.ArgumentTypeError(f"unknown peer {min(unknown)!r}; choose from {', '.join(PEERS)}")
    return names


def add_options(parser: argparse.ArgumentParser, time_limit: float) -> None:
    """Add the options that the benchmark and the sweep share."""
    add = parser.add_argument
    add("--threads", type=int, default=get_thread_count(None), help="threads for every library (default: %(default)s)")
    add("--peers", type=_parse_peer_names, default=PEERS, metavar="A,B", help=f"a subset of {','.join(PEERS)}")
    add("--no-peers", dest="peers", action="store_const", const=(), help="time stnn only")
    add("--avx2", action="store_true", help="limit stnn and its peers to AVX2")
    add(
        "--time-limit",
        type=float,
        default=time_limit,
        metavar="SECONDS",
        help="limit for one run of a peer; a slower one is timed on a subset of the queries (default: %(default)s)",
    )
    add("--markdown", type=Path, metavar="FILE", help="write the results as a table")


def read_settings(options: argparse.Namespace) -> Settings:
    return Settings(**{name: value for name, value in vars(options).items() if name in Settings._fields})
