"""The stages without a budget. What they make stays in the vault, or under restricted/."""

import json
import shutil
import warnings
from pathlib import Path

from hushtune.base.errors import HushtuneError
from hushtune.base.files import FORMAT, Json, hash_json, remove
from hushtune.base.formats import array_to_json, encode_arrays, read_arrays
from hushtune.engine import budgeted_data
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.engine.preflight.waivers import LOG as WAIVERS
from hushtune.models import hub
from hushtune.pipelines.federate import report
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.inputs import read_public_tests
from hushtune.pipelines.federate.recipes.full import rounds
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.replies import build_missing_sites_error
from hushtune.pipelines.federate.settings import NOTICE, Member, Settings
from hushtune.privacy.boundary import vault
from hushtune.readers import sources
from hushtune.readers.sources import Source
from hushtune.sites.trainers import Trainers

# Without a test file, one text in so many is held out.
_HELD_OUT_EVERY = 10


def read_site_file(settings: Settings, file: PrivateFile) -> list[Json]:
    """Read a site's training rows and its private test rows, which are marked `is_test`.

    It runs on the site's machine. A site with no test file of either kind holds out a tenth of its texts.
    """
    site = settings.sites[file.site]
    records = _read_cleared_records(file.source, site)
    if test := site.get("test"):
        encoding = sources.get_encoding(file.source)
        source = sources.resolve_source(
            settings.join_to_private(test), file.root, private=True, encoding=encoding
        )
        return records + [row | {"is_test": True} for row in _read_cleared_records(source, site)]
    if site.get("public_test"):
        return records
    # By text, so that two questions on one passage stay together.
    return [row | {"is_test": int(hash_json(row["text"]), 16) % _HELD_OUT_EVERY == 0} for row in records]


def _read_cleared_records(source: Source, site: Member) -> list[Json]:
    """Read a file's records, or raise `Refused` unless it has been found to belong to no budget."""
    # First, since a fault in reading would be a fact about a file that may have a budget.
    budgeted_data.require_cleared(source)
    return read_records(source, site)


def snapshot_sites(job: UnprotectedJob[Settings]) -> None:
    """Run the `ingest` stage: have each site copy its rows, so that a later edit does not change the run."""
    snapshots = job.sites.identify()
    job.sites.hold(snapshots)
    vault.store(job.folder / "snapshots.json", json.dumps(snapshots).encode())


def warm_up(job: UnprotectedJob[Settings]) -> None:
    """Run the `assign` stage without noise, and store its result in the vault."""
    folder = hub.fetch(job.settings.model.name, job.root)
    warmed = rounds.run_warm_up(job.settings, folder, _start_trainers(job), job.checkpoints)
    _store_result(job, "assign", warmed)


def train_tasks(job: UnprotectedJob[Settings]) -> None:
    """Run the `contrast` stage without noise, and store its result in the vault."""
    folder = hub.fetch(job.settings.model.name, job.root)
    trainers = _start_trainers(job)
    warmed = _load_result(job, "assign")
    trained = rounds.run_task_training(job.settings, folder, trainers, job.checkpoints, warmed)
    _store_result(job, "contrast", trained)


def write_report(job: UnprotectedJob[Settings]) -> None:
    """Run the `report` stage: have each site save and score its model, and write the results to restricted/.

    The model of a site on another node stays there.
    """
    settings = job.settings
    warmed, trained = _load_result(job, "assign"), _load_result(job, "contrast")
    scores = _request_scores(job, trained)
    (job.output / "models").mkdir(mode=0o700, parents=True)
    for name, score in scores.items():
        if node := settings.sites[name].get("node"):
            score["model"] = f"{score['model']} on {node}"
        else:
            shutil.copytree(score["model"], job.output / "models" / name)
            # The vault keeps only models that exist nowhere else.
            remove(Path(score["model"]))
            score["model"] = f"models/{name}"
    metrics = report.build_metrics(settings, scores, warmed, trained, NOTICE)
    job.write("metrics.json", f"{json.dumps({'format': FORMAT, **metrics}, indent=2, ensure_ascii=False)}\n")
    job.write("report.html", report.render_page(settings, metrics, None))


def _request_scores(job: UnprotectedJob[Settings], trained: GlobalState) -> dict[str, Json]:
    """Have every site save and score its model, and return each one's score and its model's folder."""
    tests = read_public_tests(job.settings, job.root)
    queries = {
        site: model | rounds.build_order(site, trained, "contrast", tests=tests.get(site, []))
        for site, model in trained.models.items()
    }
    replies = _start_trainers(job).train("finish", 0, queries)
    if replies.faults:
        raise build_missing_sites_error(replies.faults)
    return {site: array_to_json(answer["facts"]) for site, answer in replies.answers.items()}


def _start_trainers(job: UnprotectedJob[Settings]) -> Trainers:
    """Start the sites' workers on the snapshots that `ingest` took, with no noise."""
    return job.sites.begin_training(json.loads((job.folder / "snapshots.json").read_bytes()), None)


def _store_result(job: UnprotectedJob[Settings], stage: str, result: GlobalState) -> None:
    """Write a stage's result to the data set's folder in the vault."""
    vault.store(job.folder / f"{stage}.safetensors", encode_arrays(result.to_arrays()))


def _load_result(job: UnprotectedJob[Settings], stage: str) -> GlobalState:
    """Read a stage's result from the vault, or raise an error that says how to train anew."""
    try:
        return GlobalState.from_arrays(read_arrays(job.folder / f"{stage}.safetensors"))
    except (HushtuneError, OSError):
        raise build_lost_model_error(job.folder) from None


def purge(folder: Path, models: bool) -> None:
    """Delete the snapshots and training state in a data set's folder of the vault.

    On a node, a site's model is the only copy. It is deleted only if `models` is true, and else gets a
    warning.
    """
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


def build_lost_model_error(folder: Path) -> HushtuneError:
    """Return the error for a part of a model that is missing from a data set's `folder` in the vault."""
    return HushtuneError(
        f"A part of a model is lost. To train anew: hushtune vault purge {folder.name}, then run"
    )
