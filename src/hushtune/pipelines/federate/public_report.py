"""The report stage under a budget: models, scores and the statement, from the releases and public tests."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hushtune.base.arrays import Arrays
from hushtune.base.files import read_document
from hushtune.base.formats import read_arrays
from hushtune.base.settings import get_setting
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.models import hub
from hushtune.pipelines.federate import report
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.inputs import read_public_tests
from hushtune.pipelines.federate.saved_model import SiteModel
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.boundary.statement import build_statement

_NOT_PROTECTED = (
    "Whoever controls the Ray cluster, or the coordinator's code: they can run code at every site.",
    "One person at two sites that are on different machines, who is two units.",
    "The sites' names, tasks and labels, and the probes, which are settings.",
    "Which sites failed or were too slow, and that a site's file changed, is empty or faulty.",
    "What the pretrained model learnt in its own training.",
)


class ReportedModels(NamedTuple):
    """The models of one site that the report scores."""

    trained: SiteModel
    untrained: SiteModel | None = None
    """Where the training started, if that can already do the task."""


ModelBuilder = Callable[[PublicJob[Settings], str, Path, Arrays, str], ReportedModels]
"""Gets the job, a site's name, the pretrained model's folder, the site's released arrays and the notice."""


def write_public_report(job: PublicJob[Settings], model_key: str, build_models: ModelBuilder) -> None:
    """Build, save and score each site's model from the releases, and write the report's files.

    Args:
        job: The `report` stage's job.
        model_key: The key of the setting that names the recipe's pretrained model.
        build_models: The recipe's way from a site's released arrays to its models.
    """
    from hushtune.pipelines.federate.scores import score_model

    settings = job.settings
    out = job.output / "report"
    tests = read_public_tests(settings, job.root)
    assigned = GlobalState.from_arrays(read_arrays(job.inputs["assign/assign.safetensors"]))
    trained = GlobalState.from_arrays(read_arrays(job.inputs["contrast/contrast.safetensors"]))
    excerpts = [read_document(job.inputs[name]) for name in ("assign/assign.json", "contrast/contrast.json")]
    paid_settings = excerpts[-1]["settings"]

    privacy = build_statement(excerpts, job.budget, _NOT_PROTECTED)
    if paid_settings.get("privacy.by_passage"):
        privacy["neighbours"] += " A passage, with all the questions on it, is one record."
    notice = (
        f"Differentially private for each {privacy['unit']}, with epsilon {privacy['epsilon']:g} and delta "
        f"{privacy['delta']:g}."
    )

    # At the revision that the releases were trained on.
    folder = hub.fetch(get_setting(settings, model_key), job.root, paid_settings[model_key])
    scores = {}
    for name in settings.sites:
        models = build_models(job, name, folder, trained.models[name], notice)
        models.trained.save(out / "models" / name)
        scores[name] = score_model(models.trained, tests.get(name, [])) | {"model": f"models/{name}"}
        if models.untrained is not None:
            scores[name]["start"] = score_model(models.untrained, tests.get(name, []))["value"]
    metrics = report.build_metrics(settings, scores, assigned, trained, notice)
    page = report.render_page(settings, metrics, privacy)
    html.write_report(out, metrics, privacy, page, {"mean": metrics["mean"]})
