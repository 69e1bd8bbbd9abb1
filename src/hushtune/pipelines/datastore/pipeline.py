"""The stages of the datastore pipeline. Its one recipe is SILO (Min et al., arXiv 2308.04430)."""

from hushtune.engine.checks import InputCheck
from hushtune.engine.findings import RecordLayout
from hushtune.engine.jobs import UnprotectedJob
from hushtune.engine.pipeline import Pipeline, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.stage import UnprotectedStage
from hushtune.pipelines.datastore import check, encoding, held_out, ingest, store, summary, training
from hushtune.pipelines.datastore.documents import read_texts_by_file
from hushtune.pipelines.datastore.settings import REPORT, Settings

_COLUMNS = ("data.text_column", "data.id_column", "data.source_column", "data.licence_column")
_HELD_OUT = ("data.validation", "data.public_test")
_LM = ("lm.model", "lm.window")
_INDEX = ("index.exact_up_to", "index.code_bytes")
_TRAINING = ("train.epochs", "train.from_scratch", "train.batch", "train.learning_rate")
_MEASURING = (*_COLUMNS, *_HELD_OUT, *_LM, *_INDEX, "index.probes")


# These stages need FAISS or torch, so they are imported only when they run.
def _run_index(job: UnprotectedJob[Settings]) -> None:
    """Run the index stage, which quantises the keys of a large store."""
    from hushtune.pipelines.datastore import quantiser

    quantiser.run(job)


def _run_tune(job: UnprotectedJob[Settings]) -> None:
    """Run the tune stage, which chooses the kNN parameters."""
    from hushtune.pipelines.datastore import tuning

    tuning.run(job)


def _run_report(job: UnprotectedJob[Settings]) -> None:
    """Run the report stage, which measures the store on test documents."""
    from hushtune.pipelines.datastore import report

    report.run(job)


STAGES = (
    UnprotectedStage(
        "ingest",
        "sync the store's documents with data.private",
        ingest.run,
        reads=("data.name", "data.private", "data.encoding", *_COLUMNS),
        optional=("data.encoding",),
        restricted_files=("data.private",),
    ),
    UnprotectedStage(
        "train",
        "train the model on the documents whose licences allow it, if train.epochs is above 0",
        training.run,
        after=("ingest",),
        reads=("seed", *_LM, "licences.allowed", "licences.tiers", *_TRAINING),
        models=("lm.model",),
        checks=(InputCheck(encoding.check_model),),
    ),
    UnprotectedStage(
        "encode",
        "store the model's hidden state for each token of the new documents",
        encoding.run,
        after=("train",),
        reads=_LM,
    ),
    UnprotectedStage(
        "index",
        "build an IVF-PQ index, if the store is too large for exact search",
        _run_index,
        after=("encode",),
        reads=_INDEX,
    ),
    UnprotectedStage(
        "tune",
        "choose kNN's weight, k and temperature on validation documents",
        _run_tune,
        after=("index",),
        reads=(*_MEASURING, "knn.weight", "knn.k", "knn.temperature"),
        restricted_files=_HELD_OUT,
        checks=(InputCheck(held_out.check_files_exist),),
    ),
    UnprotectedStage(
        "report",
        "measure perplexities and near-duplicates, and write them to restricted/",
        _run_report,
        writes=REPORT,
        after=("tune",),
        reads=("data.name", *_MEASURING, "licences.tiers", "context.words", "context.stride"),
    ),
)

SILO = Recipe[Settings](name="silo", stages=lambda settings: STAGES)

PIPELINE = Pipeline(
    name="datastore",
    schema=Settings,
    recipes=[SILO],
    choose_recipe=lambda settings: SILO,
    sample=Sample(("sample_documents.jsonl",)),
    layout=RecordLayout(unprotected_texts=read_texts_by_file),
    inspect=check.describe_file,
    summary=summary.summarize_run,
    highlights=summary.build_highlights,
    purge=store.purge,
)
