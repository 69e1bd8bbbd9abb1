"""The report stage under a budget: models, scores and the statement, from the releases and public tests."""

from pathlib import Path

from transformers import AutoTokenizer

from hushtune.base.arrays import Arrays
from hushtune.base.files import read_document
from hushtune.base.formats import read_arrays
from hushtune.base.settings import get_setting
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.models import hub
from hushtune.pipelines.federate import report
from hushtune.pipelines.federate.inputs import public_tests
from hushtune.pipelines.federate.recipes.full.models import SiteModel
from hushtune.pipelines.federate.recipes.full.network import Network
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState
from hushtune.pipelines.federate.recipes.heads.model import HeadModel
from hushtune.pipelines.federate.recipes.heads.tasks import task_of
from hushtune.pipelines.federate.scores import scored
from hushtune.pipelines.federate.settings import Settings, labels_of
from hushtune.privacy.boundary.statement import build_statement

_LIMITS = (
    "Whoever controls the Ray cluster, or the coordinator's code: they can run code at every site.",
    "One person at two sites that are on different machines, who is two units.",
    "The sites' names, tasks and labels, and the probes, which are settings.",
    "Which sites failed or were too slow, and that a site's file changed, is empty or faulty.",
    "What the pretrained model learnt in its own training.",
)
_STAGES = ("assign", "contrast")


def run(job: PublicJob[Settings]) -> None:
    settings = job.settings
    out = job.output / "report"
    tests = public_tests(job.settings, job.root)
    sites = {}
    warmed, done = (GlobalState.of(read_arrays(job.inputs[f"{n}/{n}.safetensors"])) for n in _STAGES)
    excerpts = [read_document(job.inputs[f"{name}/{name}.json"]) for name in _STAGES]
    privacy = build_statement(excerpts, job.budget, _LIMITS)
    if excerpts[-1]["settings"].get("privacy.by_passage"):
        privacy["neighbours"] += " A passage, with all the questions on it, is one record."
    notice = (
        f"Differentially private for each {privacy['unit']}, with epsilon {privacy['epsilon']:g} and delta "
        f"{privacy['delta']:g}."
    )
    of_site = _with_head if (is_heads := "heads.encoder" in excerpts[-1]["settings"]) else _in_full
    key = "heads.encoder" if is_heads else "model.name"
    folder = hub.fetch(get_setting(settings, key), job.root, excerpts[-1]["settings"][key])
    for name in settings.sites:
        trained, *untrained = of_site(job, name, folder, done.models[name], notice)
        trained.save(out / "models" / name)
        sites[name] = scored(trained, tests.get(name, [])) | {"model": f"models/{name}"}
        for model in untrained:
            sites[name]["start"] = scored(model, tests.get(name, []))["value"]
    metrics = report.metrics(settings, sites, warmed, done, notice)
    html.write_report(
        out, metrics, privacy, report.page(settings, metrics, privacy), {"mean": metrics["mean"]}
    )


def _in_full(
    job: PublicJob[Settings], name: str, folder: Path, arrays: Arrays, notice: str
) -> list[SiteModel]:
    settings = job.settings
    task, labels = settings.sites[name]["task"], labels_of(settings.sites[name])
    network = Network(folder, settings.public_seed, task, len(labels))
    network.load(arrays)
    return [
        SiteModel.of(network, AutoTokenizer.from_pretrained(folder), task, labels, settings.model, notice)
    ]


def _with_head(
    job: PublicJob[Settings], name: str, folder: Path, arrays: Arrays, notice: str
) -> list[HeadModel]:
    """The trained model, and its start."""
    chooser = task_of(job.settings, name, folder, job.cache)
    start = arrays | {"head": chooser.start(arrays["centre"])}
    return [HeadModel(job.settings.sites[name]["task"], chooser, each, notice) for each in (arrays, start)]
