"""The toy pipeline's flow, which a workspace has as flows/toy.py."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# tasks/ comes first: it turns telemetry off before Prefect loads.
from tasks import toy as tasks
from tasks.common import record_in_dvc

# isort: split
from prefect import flow
from toy_pipeline import register

register()


@flow(name="toy", persist_result=False)
def toy(workspace="."):
    try:
        for stage in (
            "ingest",
            "measure",
            "histogram",
            "count",
            "mean",
            "longest",
            "drafts",
            "scores",
            "report",
        ):
            getattr(tasks, stage)(workspace)
    finally:
        record_in_dvc(workspace)


if __name__ == "__main__":
    toy()
