"""Choose the programs to compile in the background while earlier tiles run."""

import threading
from collections.abc import Sequence

from jaxmdp.runtime.resources import Device
from jaxmdp.runtime.tasks import Task


class Lookahead:
    """A window over the distinct programs of `tasks`, in the order of their first use.

    Args:
        tasks: The tiles, in the order in which they start.
        program_count: The size of the window.
        device_count: Each device needs its own executable. A program with fewer tiles than this
            is skipped, since it is unknown which devices will run it.
    """

    def __init__(self, tasks: Sequence[Task], program_count: int, device_count: int) -> None:
        tasks_by_program: dict[tuple, list[Task]] = {}
        for task in tasks:
            tasks_by_program.setdefault(task.get_program_key(), []).append(task)
        groups = list(tasks_by_program.values())
        self._next_tasks: dict[str, list[Task]] = {}
        for end, group in enumerate(groups, 1):
            window = [x[0] for x in groups[end : end + program_count] if len(x) >= device_count]
            self._next_tasks |= {task.name: window for task in group}
        self._claimed: set[tuple[str, Device]] = set()
        self._lock = threading.Lock()

    def claim_next_tasks(self, task: Task, device: Device) -> list[Task]:
        """Return a task for each program in the window after `task`'s, once per `device`."""
        with self._lock:
            tasks = [
                x for x in self._next_tasks[task.name] if (x.name, device) not in self._claimed
            ]
            self._claimed.update((x.name, device) for x in tasks)
        return tasks
