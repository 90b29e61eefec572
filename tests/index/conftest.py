import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data(rng):
    """Rows and queries with many ties, whose squared distances are exact integers."""
    return rng.integers(0, 4, (300, 12)).astype(float), rng.integers(0, 4, (40, 12)).astype(float)
