"""Several replies to each public prompt. They are kept by prompt, so a new epsilon reuses them."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json, hash_json
from hushtune.base.formats import encode_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.models.replies import Drafts, Sampling
from hushtune.models.served import ServedWriter
from hushtune.pipelines.preferences.alignment.prompts import FILE, prompts_for
from hushtune.pipelines.preferences.settings import Settings


def run(job: PublicJob[Settings]) -> None:
    settings = job.settings.candidates
    available = prompts_for(job).tuning
    prompts = available[: settings.max_prompts]
    if len(prompts) < len(available):
        job.notes.append(f"Used {len(prompts)} of {len(available)} tuning prompts (candidates.max_prompts).")
    sampling = Sampling(settings.max_tokens, settings.per_prompt, settings.temperature, job.settings.seed)
    drafts = (_local if settings.backend == "local" else _served)(job, prompts, sampling)
    (job.output / "candidates.parquet").write_bytes(encode_parquet(rows_of(drafts)))


def rows_of(drafts: Drafts) -> list[Json]:
    return [
        {"prompt": prompt, "replies": [text for text, _ in some], "cut_off": [cut for _, cut in some]}
        for prompt, some in drafts.items()
    ]


def _local(job: PublicJob[Settings], prompts: list[str], sampling: Sampling) -> Drafts:
    model = job.settings.candidates.model

    def write(lacking: list[str]) -> Iterator[Drafts]:
        from hushtune.models.generation import generate_replies

        return generate_replies(hub.fetch(model, job.root), None, lacking, sampling)

    # A reply can depend on its batch, and so on an earlier release that picked the other prompts.
    batch = [hash_json(prompts)] * (FILE in job.inputs)
    return job.cache.get_or_compute_many(
        ["drafts/2", hub.resolve_revision(model, job.root), asdict(sampling), *batch], prompts, write
    )


def _served(job: PublicJob[Settings], prompts: list[str], sampling: Sampling) -> Drafts:
    """Another model's replies are examples to follow, so each counts as whole."""
    writer = ServedWriter(job.settings.candidates.model, job.settings.candidates.url, sampling)
    replies = job.cache.get_or_compute_many(
        ["candidates", writer.endpoint.identity, asdict(sampling)],
        prompts,
        partial(writer.written, dispensable=len(prompts) // 10),
    )
    reasons = ", ".join(sorted(set(writer.failures.values())))
    if not replies:
        raise HushtuneError(f"The generator {writer.endpoint.name} answered no prompt ({reasons}).")
    job.notes.append(
        f"{writer.endpoint.usage()} It refused {writer.refused} replies, and {writer.cut_off} were cut off."
    )
    if writer.failures:
        job.notes.append(
            f"{len(writer.failures)} of {len(prompts)} prompts got no answer ({reasons}), and are left out."
        )
        # A request that was rejected would be rejected again, but an outage passes.
        job.complete = not writer.had_outage
    return {prompt: [(text, False) for text in texts] for prompt, texts in replies.items()}
