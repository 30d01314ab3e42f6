"""Keeps each shard on its worker, and sends the tasks that need it there."""

import uuid
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState

_PREFIX = "warpnear-shard-"


def shard_key() -> str:
    """A new key, by which `Placement` knows that the task's result is a shard."""
    return _PREFIX + uuid.uuid4().hex


class Placement(SchedulerPlugin):
    """Restricts each task that needs a shard to the worker that holds it, wherever that is by then.

    Left free, Dask gives such tasks to idle workers, which fetch the shard. A restriction from the client
    would outlive its worker, and leave the task waiting for ever.
    """

    name = "warpnear-placement"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        self._unfinished: set[TaskState] = set()

    def restart(self, scheduler: Scheduler) -> None:
        self._unfinished.clear()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish not in ("waiting", "memory", "erred", "released"):
            return
        if (task := self._scheduler.tasks.get(key)) is None:
            return
        if finish != "waiting":
            self._unfinished.discard(task)
        elif _is_shard(task) or any(map(_is_shard, task.dependencies)):
            self._unfinished.add(task)
            self._restrict(task)
        if finish == "memory" and _is_shard(task):
            for dependent in task.dependents:
                self._restrict(dependent)

    def remove_worker(self, scheduler: Scheduler, worker: str, *, stimulus_id: str, **kwargs: Any) -> None:
        stranded = [task for task in self._unfinished if worker in (task.worker_restrictions or ())]
        for task in stranded:
            self._restrict(task)
        ready = [task.key for task in stranded if task.state == "no-worker"]
        scheduler.transitions(dict.fromkeys(ready, "processing"), stimulus_id)

    def _restrict(self, task: TaskState) -> None:
        if shards := [needed for needed in task.dependencies if _is_shard(needed)]:
            workers = {holder.address for shard in shards for holder in shard.who_has or ()}
        else:
            workers = {home for home in task.worker_restrictions or () if home in self._scheduler.workers}
        task.worker_restrictions, task.loose_restrictions = workers or None, False


def _is_shard(task: TaskState) -> bool:
    return isinstance(task.key, str) and task.key.startswith(_PREFIX)
