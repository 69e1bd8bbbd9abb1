"""The `report` stage of the `heads` recipe."""

from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.federate.public_report import ReportedModels, write_public_report
from hushtune.pipelines.federate.recipes.heads.model import HeadModel
from hushtune.pipelines.federate.recipes.heads.tasks import build_task
from hushtune.pipelines.federate.settings import Settings


def write_report(job: PublicJob[Settings]) -> None:
    """Run the `report` stage: save each site's head with the encoder, and score it trained and untrained."""
    write_public_report(job, "heads.encoder", _build_models)


def _build_models(
    job: PublicJob[Settings], site: str, folder: Path, arrays: Arrays, notice: str
) -> ReportedModels:
    """Return a site's model with its released head, and the same with the head that training started from."""
    task_name = job.settings.sites[site]["task"]
    task = build_task(job.settings, site, folder, job.cache)
    start = arrays | {"head": task.build_initial_head(arrays["centre"])}
    return ReportedModels(
        HeadModel(task_name, task, arrays, notice), HeadModel(task_name, task, start, notice)
    )
