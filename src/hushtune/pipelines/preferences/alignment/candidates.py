"""The candidates stage: several replies to each public prompt. They are cached for any epsilon."""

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
from hushtune.pipelines.preferences.alignment.prompts import FILE, read_stage_prompts
from hushtune.pipelines.preferences.settings import Settings


def write_candidates(job: PublicJob[Settings]) -> None:
    """Run the candidates stage: sample several replies to each tuning prompt, and write them as Parquet."""
    settings = job.settings.candidates
    available = read_stage_prompts(job).tuning
    prompts = available[: settings.max_prompts]
    if len(prompts) < len(available):
        job.notes.append(f"Used {len(prompts)} of {len(available)} tuning prompts (candidates.max_prompts).")
    sampling = Sampling(settings.max_tokens, settings.per_prompt, settings.temperature, job.settings.seed)
    generate = _generate_locally if settings.backend == "local" else _generate_by_server
    drafts = generate(job, prompts, sampling)
    (job.output / "candidates.parquet").write_bytes(encode_parquet(to_candidate_rows(drafts)))


def to_candidate_rows(drafts: Drafts) -> list[Json]:
    """Turn generated replies into a row for each prompt, with its `replies` and which were `cut_off`."""
    return [
        {"prompt": prompt, "replies": [text for text, _ in some], "cut_off": [cut for _, cut in some]}
        for prompt, some in drafts.items()
    ]


def _generate_locally(job: PublicJob[Settings], prompts: list[str], sampling: Sampling) -> Drafts:
    """Return replies to each prompt from the local generator, taking those that it can from the cache."""
    model = job.settings.candidates.model

    def generate(lacking: list[str]) -> Iterator[Drafts]:
        """Load the generator, and yield its replies to the prompts that the cache lacks."""
        from hushtune.models.generation import generate_replies

        return generate_replies(hub.fetch(model, job.root), None, lacking, sampling)

    # A reply can depend on its batch, and so on an earlier release that picked the other prompts.
    batch = [hash_json(prompts)] if FILE in job.inputs else []
    return job.cache.get_or_compute_many(
        ["drafts/2", hub.resolve_revision(model, job.root), asdict(sampling), *batch], prompts, generate
    )


def _generate_by_server(job: PublicJob[Settings], prompts: list[str], sampling: Sampling) -> Drafts:
    """Return replies to each prompt from the served generator, and add notes on its usage and failures.

    Another model's replies are examples to follow, so each counts as whole.
    """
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
