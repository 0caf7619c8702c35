"""Prediction tasks on real and generated data, stated without reference to any one method."""

from benchmarks.tasks.generated import generated_tasks, simulation_task
from benchmarks.tasks.real import further_tasks, target_tasks
from benchmarks.tasks.task import Outcome, Split, Task

__all__ = [
    "Outcome",
    "Split",
    "Task",
    "further_tasks",
    "generated_tasks",
    "simulation_task",
    "target_tasks",
]
