"""The values that a saved index carries for its user."""

from typing import Any

import numpy as np


class IndexableList(list[Any]):
    """A list that also takes an array of indices, such as a search's, and then returns an object array."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, np.ndarray | list) or np.ndim(key) == 0:
            return super().__getitem__(key)
        indices = np.asarray(key)
        if indices.dtype == np.bool_:
            indices = np.arange(len(self))[indices]
        items = map(super().__getitem__, indices.ravel().tolist())
        return np.fromiter(items, object, indices.size).reshape(indices.shape)


def wrap_lists(value: Any) -> Any:
    """Replace each list among the values of nested dicts with an `IndexableList`."""
    if isinstance(value, dict):
        return {key: wrap_lists(item) for key, item in value.items()}
    return IndexableList(value) if isinstance(value, list) else value
