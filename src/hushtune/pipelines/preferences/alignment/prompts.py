"""Prompts for the user's own domain: written from `data.about`, and picked by the released topics."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

from hushtune.base.files import hash_json, hash_path, read_document
from hushtune.base.formats import encode_jsonl_lines, read_arrays
from hushtune.engine.jobs import PublicJob
from hushtune.engine.samples import is_sample
from hushtune.models import hub
from hushtune.models.replies import Replies, Sampling, extract_line
from hushtune.models.served import ServedWriter
from hushtune.pipelines.preferences.feature_models import FeatureModels, get_model_names
from hushtune.pipelines.preferences.inputs import read_public_prompts
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.topics import selection
from hushtune.pipelines.preferences.topics.embedder import build_prompt_embedder
from hushtune.readers.layouts.prompts import Prompts, read_prompts
from hushtune.readers.sources import resolve_source

FILE = "prompts/prompts.jsonl"
# Left to itself, a small model writes the assistant's part as often as the user's. These are English.
_OPENINGS = (
    *("How do I", "How can I", "How long", "What is", "What should I", "What happens if"),
    *("Why is", "Why does", "Can I", "Can you explain", "Is it", "Where can I"),
)
# Some lines are repeats, or too short to be a prompt.
_SPARE, _LEAST_WORDS, _MOST_TOKENS = 1.3, 4, 40
# One description gives no more variety than this.
_MOST_WRITTEN = 1000


def read_stage_prompts(job: PublicJob[Settings]) -> Prompts:
    """Read the prompts that a later stage works on: the prompts stage's if it is on, else `data.prompts`."""
    if FILE in job.inputs:
        return read_prompts(job.inputs[FILE])
    return read_public_prompts(job.settings, job.root)


def write_prompts(job: PublicJob[Settings]) -> None:
    """Run the prompts stage: pool the given and any generated prompts, and write the nearest in topic."""
    given, count = read_public_prompts(job.settings, job.root), job.settings.prompts.count
    written = _generate_prompts(job) if job.settings.data.about else []
    # A new workspace names the sample's prompts, which are not about the user's domain.
    replaces_sample = len(written) > 1 and is_sample(resolve_source(job.settings.data.prompts, job.root))
    pool = written if replaces_sample else list(dict.fromkeys([*written, *given.tuning, *given.judging]))
    how = ""
    if len(pool) > count and "topics/topics.safetensors" in job.inputs:
        order = _rank_pool(job, pool)
        pool = [pool[number] for number in order] if order else pool
        how = ", the nearest to the private ones" if order else ". The released topics do not tell them apart"
    picked = pool[:count]
    if written:
        job.notes.append(
            f"The generator wrote {len(written)} prompts from data.about. Read some in out/{FILE}."
        )
    if len(picked) < len(pool):
        job.notes.append(f"Took {len(picked)} of {len(pool)} prompts (prompts.count){how}.")
    (job.output / FILE).parent.mkdir()
    (job.output / FILE).write_text("".join(encode_jsonl_lines({"prompt": prompt} for prompt in picked)))


def _rank_pool(job: PublicJob[Settings], pool: list[str]) -> list[int]:
    """Return the pool's indices, nearest to the released topics first, or none if those tell nothing."""
    release = job.inputs["topics/topics.safetensors"]

    def rank() -> list[int]:
        """Embed the pool as the private prompts were, and rank it by the released mean."""
        embedding = read_document(job.inputs["topics/topics.json"])["inputs"]["embed_prompts"]["settings"]
        models = FeatureModels.from_release(embedding, get_model_names(job.settings), job.root)
        order = selection.rank_by_topic(build_prompt_embedder(models)(pool), read_arrays(release))
        return [] if order is None else order.tolist()

    return job.cache.get_or_compute(["nearest", hash_path(release), pool], rank)


def _generate_prompts(job: PublicJob[Settings]) -> list[str]:
    """Have the generator write questions on `data.about`, and return the distinct, usable ones."""
    settings = job.settings
    asked = f"Write one short question that a user asks a chatbot for this: {settings.data.about}."
    each = math.ceil(_SPARE * min(settings.prompts.count, _MOST_WRITTEN) / len(_OPENINGS))
    generate = _generate_locally if settings.candidates.backend == "local" else _generate_by_server
    lines = generate(job, asked, Sampling(_MOST_TOKENS, each, 1.0, settings.seed))
    questions = ("".join(line.partition("?")[:2]) for some in lines.values() for line in some)
    usable = sorted(question for question in questions if len(question.split()) >= _LEAST_WORDS)
    return sorted({question.casefold(): question for question in usable}.values(), key=hash_json)


def _generate_locally(job: PublicJob[Settings], asked: str, sampling: Sampling) -> Replies:
    """Return lines from the local generator that follow the instruction `asked`, by their opening words."""
    model = job.settings.candidates.model

    def generate(openings: list[str]) -> Iterator[Replies]:
        """Load the generator, and yield the lines that it writes from each opening."""
        from hushtune.models.lines import LineWriter

        writer = LineWriter(hub.fetch(model, job.root))
        prompt = f'{asked}\n"' if writer.continues else asked
        for opening in openings:
            writer.opening = opening
            seeded = replace(sampling, seed=sampling.seed_for(opening))
            yield {opening: next(writer.batches([prompt], seeded))[prompt]}

    question = ["prompts", hub.resolve_revision(model, job.root), asked, asdict(sampling)]
    return job.cache.get_or_compute_many(question, _OPENINGS, generate)


def _generate_by_server(job: PublicJob[Settings], asked: str, sampling: Sampling) -> Replies:
    """Return lines from the served generator that follow the instruction `asked`, by request."""
    writer = ServedWriter(job.settings.candidates.model, job.settings.candidates.url, sampling)
    each = [f"{asked} Start it with '{opening}'. Reply with the question alone." for opening in _OPENINGS]
    replies = job.cache.get_or_compute_many(
        ["prompts", writer.endpoint.identity, asdict(sampling)], each, writer.written
    )
    if writer.failures:
        job.notes.append(f"The generator left {len(writer.failures)} of {len(each)} requests unanswered.")
        job.complete = not writer.had_outage
    return {prompt: list(map(extract_line, some)) for prompt, some in replies.items()}
