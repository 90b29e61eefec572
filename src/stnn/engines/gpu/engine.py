"""The two GPU engines. PyTorch and Triton load when one is built."""

from typing import Any

from stnn.core.gpu_availability import check_device
from stnn.core.results import Hits, Neighbors
from stnn.engines.base import BuildArguments, Request
from stnn.modes import Result

# The tree takes rows up to this width. All kernels sum these feature by feature, so that they give the same bits.
MAX_TREE_WIDTH = 8


class GpuEngine:
    name = "gpu"
    structure = None

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        check_device(source.params["device"])
        from stnn.engines.gpu.driver import Driver

        self._driver = Driver(source, self._get_searcher_type())

    def _get_searcher_type(self) -> Any:
        from stnn.engines.gpu.scan import ScanSearcher

        return ScanSearcher

    def worth_rebuilding(self, source: BuildArguments) -> bool:
        return self._driver.is_worth_replanning(source.queries)

    def search(self, request: Request, out: Result) -> Result:
        if not request.mode.k:
            return self.within(request)
        self.search_nearest(request, out)
        return out

    def search_nearest(self, request: Request, out: Neighbors) -> bool:
        """As `search`. It tells whether `out` may have a distance that float64 cannot hold, which saves a wait."""
        return self._driver.nearest(request, out)

    def within(self, request: Request) -> Hits:
        return self._driver.within(request)


class GpuTree(GpuEngine):
    name = "gpu tree"

    def _get_searcher_type(self) -> Any:
        from stnn.engines.gpu.tree import TreeSearcher

        return TreeSearcher

    def worth_rebuilding(self, source: BuildArguments) -> bool:
        return False
