"""A private table to synthetic rows. To run it once, from the workspace: python -m flows.tables"""

import sys
from pathlib import Path

# Run as a script, this file would not find tasks/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import tables as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow


@flow(name="tables", persist_result=False)
def tables(workspace: str = ".") -> None:
    """Settings come from the workspace's params.yaml. No parameter can approve spending."""
    try:
        snapshot = tasks.ingest(workspace)

        # The budget is spent here, once. Later runs replay what the vault stored.
        schema = tasks.schema(workspace, wait_for=[snapshot])
        marginals = tasks.marginals(workspace, wait_for=[snapshot, schema])

        model = tasks.fit(workspace, wait_for=[marginals])
        rows = tasks.rows(workspace, wait_for=[model])
        tasks.report(workspace, wait_for=[schema, marginals, rows])
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    tables(*sys.argv[1:2])
