"""The stages without a budget. What they make stays in the vault, or under restricted/."""

import json
import shutil
import warnings
from pathlib import Path

from hushtune.base.errors import HushtuneError
from hushtune.base.files import FORMAT, remove
from hushtune.base.formats import array_to_json, encode_arrays, read_arrays
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.preflight.waivers import LOG as WAIVERS
from hushtune.models import hub
from hushtune.pipelines.federate import report as findings
from hushtune.pipelines.federate.inputs import public_tests
from hushtune.pipelines.federate.recipes.full import rounds
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState
from hushtune.pipelines.federate.settings import NOTICE, Settings
from hushtune.privacy.boundary import vault
from hushtune.sites.trainers import Trainers


def assign(job: UnprotectedJob[Settings]) -> None:
    folder = hub.fetch(job.settings.model.name, job.root)
    _keep(job, "assign", rounds.assign(job.settings, folder, _trainers(job), job.checkpoints))


def contrast(job: UnprotectedJob[Settings]) -> None:
    folder = hub.fetch(job.settings.model.name, job.root)
    _keep(
        job,
        "contrast",
        rounds.contrast(job.settings, folder, _trainers(job), job.checkpoints, _kept(job, "assign")),
    )


def report(job: UnprotectedJob[Settings]) -> None:
    settings, tests = job.settings, public_tests(job.settings, job.root)
    warmed, done = _kept(job, "assign"), _kept(job, "contrast")
    queries = {
        site: model | rounds.order_for(site, done, "contrast", tests=tests.get(site, []))
        for site, model in done.models.items()
    }
    replies = rounds.from_every_site(_trainers(job), "finish", queries)
    sites = {site: array_to_json(answer["facts"]) for site, answer in replies.answers.items()}
    (job.output / "models").mkdir(mode=0o700, parents=True)
    for name, site in sites.items():
        if not (node := settings.sites[name].get("node")):
            shutil.copytree(site["model"], (job.output / "models") / name)
            # The vault keeps only models that exist nowhere else.
            remove(Path(site["model"]))
        site["model"] = f"{site['model']} on {node}" if node else f"models/{name}"
    metrics = findings.metrics(settings, sites, warmed, done, NOTICE)
    job.write("metrics.json", f"{json.dumps({'format': FORMAT, **metrics}, indent=2, ensure_ascii=False)}\n")
    job.write("report.html", findings.page(settings, metrics, None))


def _trainers(job: UnprotectedJob[Settings]) -> Trainers:
    return job.sites.begin_training(json.loads((job.folder / "snapshots.json").read_bytes()), None)


def _keep(job: UnprotectedJob[Settings], stage: str, global_state: GlobalState) -> None:
    vault.store(job.folder / f"{stage}.safetensors", encode_arrays(global_state.arrays()))


def _kept(job: UnprotectedJob[Settings], stage: str) -> GlobalState:
    try:
        return GlobalState.of(read_arrays(job.folder / f"{stage}.safetensors"))
    except (HushtuneError, OSError):
        raise lost(job.folder) from None


def ingest(job: UnprotectedJob[Settings]) -> None:
    """Each site keeps a copy of its rows, so that a file which changes meanwhile does not change the run."""
    job.sites.hold(snapshots := job.sites.identify())
    vault.store(job.folder / "snapshots.json", json.dumps(snapshots).encode())


def purge(folder: Path, models: bool) -> None:
    """On a node, a site's model is the only copy."""
    kept = [] if models else list(folder.glob("sites/*/model"))
    for path in (*folder.glob("sites/*/*"), *folder.iterdir()):
        if path.name not in ("lock", WAIVERS) and not any(model.is_relative_to(path) for model in kept):
            remove(path)
    for model in kept:
        warnings.warn(
            f"The model in {model} may be the only copy, and was kept. It can give its site's texts away. To "
            f"delete it too: hushtune vault purge {folder.name} --models",
            stacklevel=2,
        )


def lost(folder: Path) -> HushtuneError:
    return HushtuneError(
        f"A part of a model is lost. To train anew: hushtune vault purge {folder.name}, then run"
    )
