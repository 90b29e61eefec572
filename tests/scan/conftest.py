import pytest

from stnn.engines.specs import CodeOptions

# Whether the codes are projected, their cell count, and whether each cell has its own origin.
LAYOUTS = {
    "plain": (False, 0, False),
    "projected": (True, 0, False),
    "cells": (False, 16, True),
    "projected cells": (True, 16, True),
    "cells with one origin": (True, 16, False),
}


def create_code_options(width, is_projected, cell_count, own_origins):
    return CodeOptions((width + 1) // 2 if is_projected and width > 2 else None, cell_count, own_origins)


@pytest.fixture(params=LAYOUTS)
def layout(request):
    """A function from the rows to their `CodeOptions`."""
    return lambda X: create_code_options(X.shape[1], *LAYOUTS[request.param])
