"""The public `texts` stage of the `wasp` recipe. It reads the release alone."""

from itertools import compress

from hushtune.base.files import Json
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.text import output
from hushtune.pipelines.text.recipes.wasp.evolution import write_next_batch
from hushtune.pipelines.text.recipes.wasp.history import collect_pool, decode_rounds, find_latest_tally
from hushtune.pipelines.text.recipes.wasp.selection import find_strays, select_best_voted
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Tally


def write_texts(job: PublicJob[Settings]) -> None:
    """Run the `texts` stage: write a last batch from the votes, select among all texts, and save them."""
    settings = job.settings
    rounds = decode_rounds(output.read_release(job))
    pool = collect_pool(rounds)
    tally = find_latest_tally(rounds)
    size = settings.batch_sizes[-1]
    last_batch: list[Json] = []
    if size:
        last_batch, _ = write_next_batch(settings, output.fetch_generators(job), rounds, size, settings.seed)
    output.note_missing_texts(job, pool + last_batch)
    texts = select_best_voted(pool, tally, settings.texts.keep) + last_batch
    if settings.texts.drop_strays and len(settings.labels) > 1:
        texts = _drop_strays(job, texts, pool + last_batch, tally)
    output.save_texts(job, texts)


def _drop_strays(
    job: PublicJob[Settings], texts: list[Json], written: list[Json], tally: Tally | None
) -> list[Json]:
    """Return `texts` without those that are more like another label's, and note how many went.

    The labels' centres come from all the texts that were `written`, selected or not.
    """
    points = output.load_release_embedder(job).embed_records(written)
    strays = {id(text) for text in compress(written, find_strays(points, tally))}
    kept = [text for text in texts if id(text) not in strays]
    job.notes.append(
        f"Texts that were more like another label's, and were dropped: {len(texts) - len(kept):,}."
    )
    return kept
