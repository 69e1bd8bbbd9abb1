"""What the public stages of both recipes do alike: load the release and the models, and save the texts."""

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json, read_document
from hushtune.base.formats import encode_jsonl_lines, encode_parquet, read_arrays, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.pipelines.text.generators import Generator, build_generators
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.settings import UNLABELLED, Settings

_PROVENANCE_COLUMNS = ("batch", "prompt_words")


def read_release(job: PublicJob[Settings]) -> Arrays:
    """Read the noisy arrays that the `votes` stage released."""
    return read_arrays(job.inputs["releases/votes.safetensors"])


def read_ledger_excerpt(job: PublicJob[Settings]) -> Json:
    """Read the ledger's record of the `votes` release: its settings and its charge."""
    return read_document(job.inputs["releases/votes.json"])


def load_release_embedder(job: PublicJob[Settings]) -> QuantizedEmbedder:
    """Load the embedder at the revision that the release used. No other would fit the release's sums."""
    revision = read_ledger_excerpt(job)["settings"]["embed.model"]
    return QuantizedEmbedder(job.settings, hub.fetch(job.settings.embed.model, job.root, revision))


def fetch_generators(job: PublicJob[Settings]) -> list[Generator]:
    """Fetch the local models, and return all the generators, which keep their replies in the job's cache."""
    folders = {key: hub.fetch(name, job.root) for key, name in job.settings.local_models.items()}
    return build_generators(job.settings, folders, job.cache)


def note_missing_texts(job: PublicJob[Settings], written: list[Json]) -> None:
    """Add a note for the user if fewer texts were written than the settings ask for."""
    missing = sum(job.settings.batch_sizes) - len(written)
    if missing:
        job.notes.append(f"The batches lack {missing:,} texts, since the generators repeated themselves.")


def save_texts(job: PublicJob[Settings], texts: list[Json]) -> None:
    """Write the texts to `texts.jsonl`, and to `texts.parquet` along with where each one came from."""
    settings = job.settings
    columns = list(settings.data.fields)
    if settings.data.labels:
        columns.append("label")
    rows = [{name: text[name] for name in columns} for text in texts]
    (job.output / "texts.jsonl").write_text("".join(encode_jsonl_lines(rows)), "utf-8")

    for row, text in zip(rows, texts, strict=True):
        row["generator"] = settings.generators[text["generator"]].model
        row.update({name: text[name] for name in _PROVENANCE_COLUMNS if name in text})
    (job.output / "texts.parquet").write_bytes(encode_parquet(rows))


def read_saved_texts(job: PublicJob[Settings]) -> list[Json]:
    """Read the texts that `save_texts` wrote, giving unlabelled ones the empty label."""
    return [{"label": UNLABELLED, **text} for text in read_parquet(job.inputs["texts.parquet"])]
