"""The tasks that a trial may name."""

from functools import cache
from importlib.metadata import entry_points

from upend.errors import InvalidInputError
from upend.task.pivot import PIVOT_TASK
from upend.task.retrieval import REPEAT_TASK, RETRIEVE_TASK
from upend.task.spec import TaskSpec

ENTRY_POINT_GROUP = "upend.tasks"
"""Another package registers a `TaskSpec` here, so that every worker process and Ray node finds it too."""
BUILT_IN_TASKS = {task.name: task for task in (PIVOT_TASK, RETRIEVE_TASK, REPEAT_TASK)}


@cache
def load_tasks() -> dict[str, TaskSpec]:
    """Return the built-in tasks and those of installed packages, by name."""
    tasks = dict(BUILT_IN_TASKS)
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        task = entry_point.load()
        if not isinstance(task, TaskSpec) or task.name in tasks:
            raise InvalidInputError(
                "bad_task",
                f"The {ENTRY_POINT_GROUP} entry point {entry_point.value!r} must be a TaskSpec whose name is "
                f"none of: {', '.join(tasks)}.",
            )
        tasks[task.name] = task
    return tasks


def get_task(name: str) -> TaskSpec:
    # A built-in name spares a short-lived process the scan of installed packages.
    if task := BUILT_IN_TASKS.get(name) or load_tasks().get(name):
        return task
    raise InvalidInputError(
        "unknown_task", f"There is no task {name!r}. Choose from: {', '.join(load_tasks())}."
    )
