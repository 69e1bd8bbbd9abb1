"""Private texts to synthetic ones. To run it once, from the workspace: python -m flows.text"""

import sys
from pathlib import Path

# Run as a script, this file would not find tasks/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import text as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow


@flow(name="text", persist_result=False)
def text(workspace: str = ".") -> None:
    """Run every stage of the text pipeline in a workspace, and record the results in DVC.

    Settings come from the workspace's params.yaml. No parameter can approve spending.
    """
    try:
        snapshot = tasks.ingest(workspace)
        embeddings = tasks.embed(workspace, wait_for=[snapshot])

        # The budget is spent here, once. Later runs replay what the vault stored.
        votes = tasks.votes(workspace, wait_for=[embeddings])

        texts = tasks.texts(workspace, wait_for=[votes])
        tasks.report(workspace, wait_for=[votes, texts])
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    text(*sys.argv[1:2])
