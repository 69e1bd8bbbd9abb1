"""Restricted documents to a datastore. To run it once, from the workspace: python -m flows.datastore"""

import sys
from pathlib import Path

# Run as a script, this file would not find tasks/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import datastore as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow


@flow(name="datastore", persist_result=False)
def datastore(workspace: str = ".") -> None:
    """Build a workspace's store and its report, by its params.yaml. There is no differential privacy."""
    try:
        documents = tasks.ingest(workspace)
        model = tasks.train(workspace, wait_for=[documents])
        keys = tasks.encode(workspace, wait_for=[model])
        index = tasks.index(workspace, wait_for=[keys])
        knn_params = tasks.tune(workspace, wait_for=[index])
        tasks.report(workspace, wait_for=[knn_params])
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    datastore(*sys.argv[1:2])
