"""Sites with different tasks train together. To run it once, from the workspace: python -m flows.federate"""

import sys
from pathlib import Path

# Run as a script, this file would not find tasks/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import federate as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow


@flow(name="federate", persist_result=False)
def federate(workspace: str = ".") -> None:
    """Run every stage of the federate pipeline in a workspace, and record the results in DVC.

    Settings come from the workspace's params.yaml. Without privacy.epsilon there is no formal privacy.
    """
    try:
        snapshots = tasks.ingest(workspace)
        assigned = tasks.assign(workspace, wait_for=[snapshots])
        trained = tasks.contrast(workspace, wait_for=[snapshots, assigned])
        tasks.report(workspace, wait_for=[assigned, trained])
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    federate(*sys.argv[1:2])
