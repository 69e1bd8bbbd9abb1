"""The stages of the datastore pipeline, each defined once."""

from hushtune.engine.checks import (
    InputCheck,
)
from hushtune.engine.findings import RecordLayout
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.pipeline import Pipeline, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.stage import UnprotectedStage
from hushtune.pipelines.datastore import check, encoding, held_out, intake, store, summary, training
from hushtune.pipelines.datastore.documents import texts_by_file
from hushtune.pipelines.datastore.settings import REPORT, Settings

_COLUMNS = ("data.text_column", "data.id_column", "data.source_column", "data.licence_column")
_HELD_OUT = ("data.validation", "data.public_test")
_LM = ("lm.model", "lm.window")
_INDEX = ("index.exact_up_to", "index.code_bytes")
_TRAINING = ("train.epochs", "train.from_scratch", "train.batch", "train.learning_rate")
_MEASURING = (*_COLUMNS, *_HELD_OUT, *_LM, *_INDEX, "index.probes")


def _index(job: UnprotectedJob[Settings]) -> None:
    from hushtune.pipelines.datastore import quantiser

    quantiser.run(job)


def _tune(job: UnprotectedJob[Settings]) -> None:
    from hushtune.pipelines.datastore import tuning

    tuning.run(job)


def _report(job: UnprotectedJob[Settings]) -> None:
    from hushtune.pipelines.datastore import report

    report.run(job)


STAGES = (
    UnprotectedStage(
        "ingest",
        "make the vault's documents follow data.private",
        intake.ingest,
        reads=("data.name", "data.private", "data.encoding", *_COLUMNS),
        optional=("data.encoding",),
        restricted_files=("data.private",),
    ),
    UnprotectedStage(
        "train",
        "route by licence, and train on the allowed tiers if asked to",
        training.run,
        after=("ingest",),
        reads=("seed", *_LM, "licences.allowed", "licences.tiers", *_TRAINING),
        models=("lm.model",),
        checks=(InputCheck(encoding.check),),
    ),
    UnprotectedStage("encode", "a key for each new token", encoding.run, after=("train",), reads=_LM),
    UnprotectedStage("index", "IVF-PQ codes, for a large store", _index, after=("encode",), reads=_INDEX),
    UnprotectedStage(
        "tune",
        "kNN's weight, k and temperature, on validation documents",
        _tune,
        after=("index",),
        reads=(*_MEASURING, "knn.weight", "knn.k", "knn.temperature"),
        restricted_files=_HELD_OUT,
        checks=(InputCheck(held_out.check),),
    ),
    UnprotectedStage(
        "report",
        "perplexities and near-duplicates, written to restricted/",
        _report,
        writes=REPORT,
        after=("tune",),
        reads=("data.name", *_MEASURING, "licences.tiers", "context.words", "context.stride"),
    ),
)

RECIPE = Recipe[Settings](
    name="datastore",
    stages=lambda settings: STAGES,
)

PIPELINE = Pipeline(
    name="datastore",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    sample=Sample(("sample_documents.jsonl",)),
    layout=RecordLayout(unprotected_texts=texts_by_file),
    inspect=check.lines,
    summary=summary.lines,
    highlights=summary.highlights,
    purge=store.purge,
)
