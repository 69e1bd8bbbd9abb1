"""The public stage that writes what the release has not written, and gives out the texts."""

from itertools import compress

from hushtune.base.files import Json, read_document
from hushtune.base.formats import encode_jsonl_lines, encode_parquet, read_arrays
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.pipelines.text.generators import Generator, generators_of
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.recipes.centroids import guided
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.recipes.wasp.evolution import write_next_batch
from hushtune.pipelines.text.recipes.wasp.history import Round, collect_pool, decode_rounds, find_latest_tally
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import best_voted, find_strays

RELEASE, EXCERPT = "releases/votes.safetensors", "releases/votes.json"
_SOURCE = ("batch", "prompt_words")


def from_centroids(job: PublicJob[Settings]) -> None:
    settings, noisy = job.settings, NoisySums.from_arrays(read_arrays(job.inputs[RELEASE]))
    writer = guided.write_all_batches(settings, _generators(job), placer_of(job), noisy)
    texts = writer.kept(settings.texts.keep, settings.texts.drop_strays)
    _note_lacking(job, writer.pool)
    job.notes.append(f"Kept {len(texts):,} of the {len(writer.pool):,} texts that were written.")
    _give_out(job, texts)


def after_votes(job: PublicJob[Settings]) -> None:
    settings, rounds = job.settings, decode_rounds(read_arrays(job.inputs[RELEASE]))
    pool, size = collect_pool(rounds), settings.batch_sizes[-1]
    last = write_next_batch(settings, _generators(job), rounds, size, settings.seed)[0] if size else []
    _note_lacking(job, pool + last)
    texts = best_voted(pool, find_latest_tally(rounds), settings.texts.keep) + last
    if settings.texts.drop_strays and len(settings.labels) > 1:
        texts = _without_strays(job, rounds, pool + last, texts)
    _give_out(job, texts)


def placer_of(job: PublicJob[Settings]) -> QuantizedEmbedder:
    """With the embedder's revision that the release used: another's embeddings would not fit its sums."""
    revision = read_document(job.inputs[EXCERPT])["settings"]["embed.model"]
    return QuantizedEmbedder(job.settings, hub.fetch(job.settings.embed.model, job.root, revision))


def _generators(job: PublicJob[Settings]) -> list[Generator]:
    folders = {key: hub.fetch(name, job.root) for key, name in job.settings.local_models.items()}
    return generators_of(job.settings, folders, job.cache)


def _note_lacking(job: PublicJob[Settings], written: list[Json]) -> None:
    if lacking := sum(job.settings.batch_sizes) - len(written):
        job.notes.append(f"The batches lack {lacking:,} texts, since the generators repeated themselves.")


def _without_strays(
    job: PublicJob[Settings], rounds: list[Round], written: list[Json], texts: list[Json]
) -> list[Json]:
    points = placer_of(job).embed_records(written)
    astray = {id(text) for text in compress(written, find_strays(points, find_latest_tally(rounds)))}
    kept = [text for text in texts if id(text) not in astray]
    job.notes.append(
        f"Texts that were more like another label's, and were dropped: {len(texts) - len(kept):,}."
    )
    return kept


def _give_out(job: PublicJob[Settings], texts: list[Json]) -> None:
    settings = job.settings
    names = [*settings.data.fields, *(["label"] if settings.data.labels else [])]
    plain = [{name: text[name] for name in names} for text in texts]
    (job.output / "texts.jsonl").write_text("".join(encode_jsonl_lines(plain)), "utf-8")
    sourced = [
        row
        | {"generator": settings.generators[text["generator"]].model}
        | {key: text[key] for key in _SOURCE if key in text}
        for row, text in zip(plain, texts, strict=True)
    ]
    (job.output / "texts.parquet").write_bytes(encode_parquet(sourced))
