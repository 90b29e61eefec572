"""Serialization of engine structures, and the tag that determines whether a saved one is reusable."""

import functools
import hashlib
import importlib
from pathlib import Path
from typing import Any

import numpy as np


@functools.cache
def get_cache_tag() -> str:
    """Return a tag that changes with the release, the source and the instruction set, as a structure may."""
    from stnn.kernels.simd.targets import TARGET

    sources = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        sources.update(path.read_bytes())
    return f"{TARGET.name} {sources.hexdigest()[:16]}"


def flatten(structure: Any) -> Any:
    if isinstance(structure, tuple):
        tuple_type = type(structure)
        return {
            "module": tuple_type.__module__,
            "name": tuple_type.__name__,
            "fields": [flatten(item) for item in structure],
        }
    if isinstance(structure, np.generic):
        return {"scalar": np.array(structure)}
    return structure


def unflatten(flat: Any) -> Any:
    if not isinstance(flat, dict):
        return flat
    if "scalar" in flat:
        return flat["scalar"][()]
    fields = [unflatten(item) for item in flat["fields"]]
    if flat["module"] == "builtins":
        return tuple(fields)
    # A file must not be able to import or call anything else.
    if flat["module"].startswith("stnn.") and "__" not in flat["module"]:
        tuple_type = getattr(importlib.import_module(flat["module"]), flat["name"])
        if isinstance(tuple_type, type) and issubclass(tuple_type, tuple):
            return tuple_type(*fields)
    raise ValueError(f"{flat['module']}.{flat['name']} is not a structure")
