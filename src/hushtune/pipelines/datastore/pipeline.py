"""The stages of the datastore pipeline, each defined once."""

from hushtune.engine.stage import Kind, Pipeline, Stage
from hushtune.pipelines.datastore.settings import NOTICE, Settings

_HERE = "hushtune.pipelines.datastore"
_COLUMNS = ("data.text_column", "data.id_column", "data.source_column", "data.licence_column")
_HELD_OUT = ("data.validation", "data.public_test")
_LM = ("lm.model", "lm.window")
_INDEX = ("index.exact_up_to", "index.code_bytes")
_TRAINING = ("train.epochs", "train.from_scratch", "train.batch", "train.learning_rate")
_MEASURING = (*_COLUMNS, *_HELD_OUT, *_LM, *_INDEX, "index.probes")

STAGES = (
    Stage(
        "ingest",
        Kind.UNPROTECTED,
        f"{_HERE}.intake:ingest",
        reads=("data.name", "data.private", "data.encoding", *_COLUMNS),
        optional=("data.encoding",),
        restricted_files=("data.private",),
    ),
    Stage(
        "train",
        Kind.UNPROTECTED,
        f"{_HERE}.training:run",
        after=("ingest",),
        reads=("seed", *_LM, "licences.allowed", "licences.tiers", *_TRAINING),
        models=("lm.model",),
        check=f"{_HERE}.encoding:check",
    ),
    Stage("encode", Kind.UNPROTECTED, f"{_HERE}.encoding:run", after=("train",), reads=_LM),
    Stage("index", Kind.UNPROTECTED, f"{_HERE}.quantiser:run", after=("encode",), reads=_INDEX),
    Stage(
        "tune",
        Kind.UNPROTECTED,
        f"{_HERE}.tuning:run",
        after=("index",),
        reads=(*_MEASURING, "knn.weight", "knn.k", "knn.temperature"),
        restricted_files=_HELD_OUT,
        check=f"{_HERE}.held_out:check",
    ),
    Stage(
        "report",
        Kind.UNPROTECTED,
        f"{_HERE}.report:run",
        after=("tune",),
        reads=("data.name", *_MEASURING, "licences.tiers", "context.words", "context.stride"),
        restricted_writes=("metrics.json", "report.html"),
    ),
)


def remarks(settings: Settings) -> list[str]:
    return [NOTICE]


PIPELINE = Pipeline(
    name="datastore",
    schema=Settings,
    stages=STAGES,
    summary=f"{_HERE}.summary:lines",
    remarks=f"{_HERE}.pipeline:remarks",
    highlights=f"{_HERE}.summary:highlights",
    inspection=f"{_HERE}.check:lines",
    purge=f"{_HERE}.store:purge",
    samples=("sample_documents.jsonl",),
)
