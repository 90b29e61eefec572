"""A scheduler plugin that keeps each search task on the worker that has its shards."""

from distributed import Scheduler, SchedulerPlugin

from stnn.dask.blocks import SEARCH_TASK


class PinSearchTasks(SchedulerPlugin):
    """Makes the worker restriction of a search task strict while the task is assigned, and loose otherwise.

    An idle worker may steal a task with a loose restriction, and would then copy and rebuild its indexes. A task with
    a strict restriction waits forever if its worker dies.
    """

    name = "stnn-pin-search-tasks"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: object, start: str, finish: str, *args: object, **kwargs: object) -> None:
        if isinstance(key, str) and key.startswith(SEARCH_TASK) and (task := self._scheduler.tasks.get(key)):
            task.loose_restrictions = finish != "processing"
