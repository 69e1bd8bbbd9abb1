"""The run's results: `metrics.json`, `privacy.json` and `report.html`."""

import json
from importlib.resources import files

from hushtune.data.tables import Arrays, read_arrays, read_parquet
from hushtune.files import Json, read_document, write_document
from hushtune.preferences import holdout, page, public_test
from hushtune.preferences.settings import Settings
from hushtune.preferences.winrate import by_contest, tally
from hushtune.privacy.gaussian import Floats
from hushtune.stages.public import Job
from hushtune.stages.statement import statement

_EXCERPTS = ("releases/pca.json", "releases/cluster.json", "releases/reward.json", "finetune/finetune.json")


def run(job: Job[Settings]) -> None:
    releases = [read_document(job.inputs[name]) for name in _EXCERPTS if name in job.inputs]
    privacy, reward = statement(releases, job.budget), read_arrays(job.inputs["releases/reward.safetensors"])
    pairs, contests = (
        read_parquet(job.inputs["pairs.parquet"]),
        by_contest(read_parquet(job.inputs["verdicts.parquet"])),
    )
    metrics: Json = {
        "privacy": {"epsilon": privacy["epsilon"], "delta": privacy["delta"]},
        "pairs": {"prompts": len(read_parquet(job.inputs["candidates.parquet"])), "kept": len(pairs)},
        "judge": tally(contests["aligned", "base"]),
        **_noisy_figures(reward),
    }
    if len(contests) > 1:
        metrics["baselines"] = {"_vs_".join(names): tally(rows) for names, rows in list(contests.items())[1:]}
    if job.settings.data.public_test is not None:
        metrics["public_test"] = public_test.measure(job)
    metrics["judge"]["agreement_with_people"] = _judges_record(metrics)
    write_document(job.output / "metrics.json", metrics)
    write_document(job.output / "privacy.json", privacy)
    (job.output / "report.html").write_text(page.render(job, metrics, privacy), "utf-8")


def _noisy_figures(reward: Arrays) -> Json:
    figures: Json = {}
    if "calibration" in reward:
        figures["calibration"] = _estimate(reward["calibration"])
    if "holdout" in reward:
        figures["holdout"] = dict(zip(holdout.FIGURES, map(_estimate, reward["holdout"]), strict=True))
    return figures


def _estimate(released: Floats) -> Json:
    value, error = released.tolist()
    return {"value": value, "interval": [max(0.0, value - 1.96 * error), min(1.0, value + 1.96 * error)]}


def _judges_record(metrics: Json) -> Json | None:
    """From this run's public test, or else from benchmarks/study.py if that measured the same judge."""
    if measured := metrics.get("public_test", {}).get("judge"):
        return {**measured, "data": "data.public_test"}
    records = json.loads(files(__package__).joinpath("judges.json").read_text())
    record: Json | None = records.get(metrics["judge"]["name"])
    return record
