"""The toy pipeline's settings and stages. The package's docstring describes them."""

import json
import math
from functools import partial

import numpy as np
from pydantic import Field

from hushtune.base.errors import BadInput
from hushtune.base.files import read_document
from hushtune.base.formats import read_arrays
from hushtune.base.settings import Section
from hushtune.engine import merging
from hushtune.engine.checks import InputCheck
from hushtune.engine.findings import RecordLayout
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.reports import html
from hushtune.engine.reports.text import format_verdict_page
from hushtune.engine.settings import PRIVACY_KEYS, SOURCE_KEYS, CoreSettings, DataSettings
from hushtune.engine.stage import PrivateStage, PublicStage, ReleaseStage, Switch
from hushtune.privacy.accounting import calibrate_whole_budget
from hushtune.privacy.boundary.statement import build_statement
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.sums import noisy_counts, noisy_sums
from hushtune.privacy.units import number_units
from hushtune.readers.cells import require_column
from hushtune.readers.faults import BadRow
from hushtune.readers.flat_records import match_header, read_flat_records
from hushtune.readers.sources import resolve_source

_LONGEST_RECORD = 100
_EXCERPTS = ("releases/histogram.json", "releases/count.json", "releases/mean.json", "longest/longest.json")


class Data(DataSettings):
    source_fields = ("prompts",)

    fields: list[str]
    record_column: str | None = None
    prompts: str


class Histogram(Section):
    bins: int = Field(default=4, ge=1)


class Mean(Section):
    steps: int = Field(default=2, ge=1)


class Longest(Section):
    share: float | None = Field(default=None, gt=0, lt=0.5)


class Scores(Section):
    least: float = 0.0


class Settings(CoreSettings):
    data: Data
    histogram: Histogram = Histogram()
    mean: Mean = Mean()
    longest: Longest = Longest()
    scores: Scores = Scores()

    def protected_column(self):
        return super().protected_column() or self.data.record_column


def read_records(source, fields, id_column=None):
    """Read the given columns of each row as text, with the row's `user` if there is a column of ids."""

    def require_fields(header):
        for name in fields:
            require_column(header, [name], "data.fields")

    def select_fields(row):
        if not row.keys() >= set(fields):
            raise BadRow("a row lacks one of data.fields")
        return {name: str(row[name]) for name in fields}

    def ignore_file(file, kind):
        pass

    header = match_header(*fields)
    return read_flat_records(
        source, header, select_fields, id_column, ignore_file, require_fields, "it is empty"
    )


def read_prompts(settings, root):
    return read_records(resolve_source(settings.data.prompts, root), ["prompt"])


def read_public_test(settings, root):
    if settings.data.public_test is None:
        return []
    return read_records(resolve_source(settings.data.public_test, root), settings.data.fields)


def list_public_readers(settings, root):
    readers = {"data.prompts": partial(read_prompts, settings, root)}
    if settings.data.public_test:
        readers["data.public_test"] = partial(read_public_test, settings, root)
    return readers


def measure(settings, records, models):
    """Yield each record's length, as a share of the longest that counts, and the number of its unit."""
    lengths = [sum(len(text) for name, text in record.items() if name != "user") for record in records]
    yield {
        "lengths": np.minimum(np.array(lengths, float) / _LONGEST_RECORD, 1),
        "units": number_units(record.get("user") for record in records),
    }


def release_histogram(job):
    lengths, units = job.inputs["measure"]["lengths"], job.inputs["measure"]["units"]
    bins = job.settings.histogram.bins
    slots = np.minimum(lengths * bins, bins - 1).astype(np.int64)
    return {"counts": noisy_counts(slots, units, bins, job.noise["histogram"])}


def release_count(job):
    units = job.inputs["measure"]["units"]
    return {"count": noisy_counts(np.zeros_like(units), units, 1, job.noise["count"])}


def release_mean(job):
    """Return the noisy sums of the lengths and of the units, averaged over the steps."""
    lengths, units = job.inputs["measure"]["lengths"], job.inputs["measure"]["units"]
    rows = np.column_stack([lengths, np.ones(len(lengths))])
    steps = range(job.settings.mean.steps)
    sums = [noisy_sums(rows, np.zeros_like(units), units, 1, 1.0, job.noise["sums"])[0] for _ in steps]
    return {"sums": np.mean(sums, axis=0)}


def merge_mean(job, base):
    earlier, batch = base.arrays["sums"], release_mean(job)["sums"]
    earlier_units, batch_units = max(earlier[1], 1), max(batch[1], 1)
    share = batch_units / (earlier_units + batch_units)
    return {"sums": earlier + batch} | merging.extend_batch_history(base.arrays, earlier[1], batch[1], share)


def release_longest(job):
    lengths, units = job.inputs["measure"]["lengths"], job.inputs["measure"]["units"]
    last_bin_starts = 1 - 1 / len(job.inputs["histogram"]["counts"])
    slots = (lengths >= last_bin_starts).astype(np.int64)
    return {"counts": noisy_counts(slots, units, 2, job.noise["longest"])}


def merge_longest(job, base):
    return {"counts": base.arrays["counts"] + release_longest(job)["counts"]}


def plan_events(settings, shares):
    """Return each release's noise. `shares` are of the budget's precision, and `mean` takes the rest."""
    whole, steps = (
        calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta),
        settings.mean.steps,
    )
    if settings.longest.share:
        shares = shares | {"longest": settings.longest.share}
    events = {name: [GaussianEvent(name, whole / math.sqrt(share))] for name, share in shares.items()}
    events["mean"] = [GaussianEvent("sums", whole * math.sqrt(steps / (1 - sum(shares.values()))), steps)]
    return {name: events[name] for name in ("histogram", "count", "mean", "longest") if name in events}


def write_drafts(job):
    drafts = [f"{row['prompt']} ({job.settings.seed})" for row in read_prompts(job.settings, job.root)]
    (job.output / "drafts.json").write_text(json.dumps(drafts))


def write_scores(job):
    total, units = read_arrays(job.inputs["releases/mean.safetensors"])["sums"]
    drafts = json.loads(job.inputs["drafts.json"].read_text())
    scores = [1 / (1 + abs(len(draft) / _LONGEST_RECORD - total / max(units, 1))) for draft in drafts]
    if max(scores) < job.settings.scores.least:
        raise BadInput("No draft reaches scores.least.")
    (job.output / "scores.json").write_text(json.dumps(dict(zip(drafts, scores, strict=True))))


def write_report(job):
    excerpts = [read_document(job.inputs[name]) for name in _EXCERPTS if name in job.inputs]
    privacy = build_statement(excerpts, job.budget)
    scores = json.loads(job.inputs["scores.json"].read_text())
    metrics = {"best": max(scores.values()), "test_rows": len(read_public_test(job.settings, job.root))}
    mean = read_arrays(job.inputs["releases/mean.safetensors"])
    if history := merging.describe_batch_history(mean, read_document(job.inputs["releases/mean.json"])):
        metrics["history"] = history
    page = html.render_report("toy_pipeline", metrics=metrics, privacy=privacy)
    html.write_report(job.output, metrics, privacy, page, {"best": metrics["best"]})


def summarize(results):
    return [f"The best score is {read_document(results / 'metrics.json')['best']:.2f}."]


def list_highlights(stage, settings, root):
    if stage != "report":
        return {}
    return {"verdict": format_verdict_page("Toy", summarize(root / "out"), root / "out/report.html")}


def build_stages(settings):
    return [
        PrivateStage(
            "ingest",
            "snapshot the file into the vault",
            reads=(*SOURCE_KEYS, "data.record_column", "data.fields"),
        ),
        PrivateStage("measure", "measure each record", measure, after=("ingest",), reads=("data.fields",)),
        ReleaseStage(
            "histogram",
            "a histogram of the lengths",
            release_histogram,
            after=("measure",),
            reads=(*PRIVACY_KEYS, "histogram.bins"),
            frozen_across_batches=True,
        ),
        ReleaseStage(
            "count",
            "the number of units",
            release_count,
            after=("measure", "histogram"),
            reads=PRIVACY_KEYS,
            frozen_across_batches=True,
        ),
        ReleaseStage(
            "mean",
            "the mean length",
            release_mean,
            after=("measure", "histogram", "count"),
            reads=(*PRIVACY_KEYS, "mean.steps"),
            merge_batch=merge_mean,
        ),
        ReleaseStage(
            "longest",
            "the number of units in the last bin",
            release_longest,
            after=("measure", "histogram"),
            reads=(*PRIVACY_KEYS, "longest.share"),
            switch=Switch(("longest.share",)),
            merge_batch=merge_longest,
        ),
        PublicStage(
            "drafts",
            "a draft for each public prompt",
            write_drafts,
            writes=("drafts.json",),
            reads=("seed", "data.prompts"),
            files=("data.prompts",),
            checks=(InputCheck(read_prompts),),
        ),
        PublicStage(
            "scores",
            "how near each draft is to the mean length",
            write_scores,
            writes=("scores.json",),
            after=("mean", "drafts"),
            reads=("scores.least",),
        ),
        PublicStage(
            "report",
            "metrics, the privacy statement and the report",
            write_report,
            writes=html.REPORT_FILES,
            after=("histogram", "count", "mean", "longest", "scores"),
            reads=("data.public_test", "data.fields"),
            files=("data.public_test",),
            checks=(InputCheck(read_public_test),),
            states_budget=True,
        ),
    ]


RECIPE = Recipe(
    name="toy",
    stages=build_stages,
    events=partial(plan_events, shares={"histogram": 0.25, "count": 0.25}),
    batch_events=partial(plan_events, shares={}),
)

PIPELINE = Pipeline(
    name="toy",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    sample=Sample((), unit="user"),
    reader=Reader(
        lambda settings, file: read_records(file.source, settings.data.fields, settings.protected_column())
    ),
    layout=RecordLayout(public=list_public_readers),
    summary=summarize,
    highlights=list_highlights,
)
