"""Tasks around hushtune's runner. Prefect learns a stage's name and state, and nothing of its data."""

from types import SimpleNamespace
from typing import Any

from prefect import State, Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

import hushtune


def stage_task(stage: str, description: str) -> Task[[str], Any]:
    # Prefect's own cache pickles results and lets equal calls race, so hushtune's is the only one.
    @task(
        name=stage, task_run_name=stage, description=description, cache_policy=NO_CACHE, persist_result=False
    )
    def run(workspace: str) -> State[Any]:
        result = hushtune.run_stage(stage, workspace)
        for note in result.notes:
            get_run_logger().info(note)
        name = "Off" if result.off else "Cached" if result.cached else "Completed"
        # Prefect would trace a dataclass's fields by identity, and draw false edges between equal ones.
        return Completed(name=name, data=SimpleNamespace(**vars(result)))

    return run


@task(task_run_name="record_in_dvc", cache_policy=NO_CACHE, persist_result=False)
def record_in_dvc(workspace: str) -> None:
    """Update dvc.lock, so that DVC sees the finished stages as done."""
    for problem in hushtune.record_in_dvc(workspace):
        get_run_logger().warning(problem)
