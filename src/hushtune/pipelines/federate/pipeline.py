"""The stages of the federate pipeline, each defined once. `privacy.epsilon` decides their kind."""

from collections.abc import Callable
from typing import Any

from hushtune.base.files import hash_json
from hushtune.engine.checks import (
    InputCheck,
)
from hushtune.engine.jobs import PublicJob, SiteJob
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.stage import AtSites, PrivateStage, PublicStage, ReleaseStage, Stage, UnprotectedStage
from hushtune.pipelines.federate import check, forecast, inputs, preflight, summary
from hushtune.pipelines.federate.paid_values import find_paid_values
from hushtune.pipelines.federate.recipes.full import canaries, releases, unprotected
from hushtune.pipelines.federate.settings import Settings
from hushtune.sites.site import Trainer

_ABOUT = {
    "ingest": "each site reads its own file, and keeps a snapshot",
    "assign": "without labels, group the sites whose texts are alike",
    "contrast": "each site's own task, averaged with its nearest sites",
    "report": "a model for each site, its score, and who was grouped with whom",
}
_AFTER = {"assign": ("ingest",), "contrast": ("ingest", "assign"), "report": ("assign", "contrast")}
_RESULTS = ("metrics.json", "report.html", "models")
_PUBLISHED = tuple(f"report/{name}" for name in (*REPORT_FILES, "models"))
_MODEL = ("model.name", "model.max_tokens", "model.max_output")
_TRAINING = ("privacy.epsilon", *_MODEL, "train.batch", "train.learning_rate")
_BY_PASSAGE = "privacy.by_passage"
_NOISE = ("privacy.delta", "privacy.unit", "privacy.sampling_rate", "privacy.clip", _BY_PASSAGE)
_ASSIGN = tuple(f"assign.{key}" for key in ("rounds", "steps", "group", "clusters"))
_CONTRAST = tuple(
    f"contrast.{key}"
    for key in ("rounds", "steps", "group", "neighbours", "weight", "temperature", "proximal")
)
_SITES = tuple(
    f"{place}-{task}" for place in ("clinic", "ferry") for task in ("topics", "answers", "summaries")
)

_SAMPLE = frozenset(
    {
        "d8530f2e624fa86d2217fb7d0567c6c000cea2a80992bba1c696524733391414",
        "4e8a3bfb66865354b7bdd1ae1814150e70e1abedb99c00c751357ae3ed53b830",
        "969c61987f8058d0781427bbdaff4869c0115871d6b56efdf356788b1f889ed2",
        "7cf8f147a51c09832fa0023fcef3be08df4d8f5fd550e543efb7c477587e12fb",
        "db3037673f804ce8b20447cefabf2d6d6ffb454ff64940e4732a2c52b93e500c",
        "2121f4f6ba42c2ce64cca60322c5d93f845a73951b9b6b03bafd241d65e3b69a",
    }
)


def stages_for(settings: Settings) -> list[Stage[Settings]]:
    def of_sites(*keys: str) -> tuple[str, ...]:
        return tuple(f"federation.sites.{name}.{key}" for name in settings.sites for key in keys)

    ingest = ("data.name", "data.private", "privacy.epsilon", *of_sites("file", "node", "task", "columns"))
    assign = (*_TRAINING, *_ASSIGN, *of_sites("task"))
    contrast = (*_TRAINING, *_CONTRAST, "data.probes", *of_sites("task", "labels"))
    tests = of_sites("public_test")
    report = (
        "privacy.epsilon",
        *_MODEL,
        "model.beams",
        "method",
        *of_sites("task", "labels", "columns"),
        *tests,
    )
    assigning, contrasting, scoring = (
        AtSites(w, ("model.name",)) for w in (_assigning, _contrasting, _scoring)
    )
    if not settings.is_private:
        report += ("data.name", "seed", *of_sites("node"))
        return [
            UnprotectedStage(
                "ingest", _ABOUT["ingest"], unprotected.ingest, reads=ingest, checks=preflight.CHECKS
            ),
            UnprotectedStage(
                run=unprotected.assign, at_sites=assigning, **_on_model("assign", *assign, "seed")
            ),
            UnprotectedStage(
                run=unprotected.contrast, at_sites=contrasting, **_on_model("contrast", *contrast, "seed")
            ),
            UnprotectedStage(
                run=unprotected.report,
                at_sites=scoring,
                writes=_RESULTS,
                files=tests,
                restricted_files=tests,
                **_on_model("report", *report),
            ),
        ]
    snapshot = PrivateStage[Settings](
        "ingest",
        _ABOUT["ingest"],
        reads=(*ingest, "data.user_column", "privacy.unit"),
        checks=preflight.CHECKS,
    )
    if settings.trains_heads:
        return [snapshot, *_of_heads(of_sites)]
    return [
        snapshot,
        ReleaseStage(run=releases.assign, at_sites=assigning, **_on_model("assign", *assign, *_NOISE)),
        ReleaseStage(
            run=releases.contrast, at_sites=contrasting, **_on_model("contrast", *contrast, *_NOISE)
        ),
        PublicStage(
            run=_public_report,
            writes=_PUBLISHED,
            files=tests,
            states_budget=True,
            version=2,
            **_on_model("report", *report),
        ),
    ]


def _of_heads(of_sites: Callable[..., tuple[str, ...]]) -> list[Stage[Settings]]:
    def fields(name: str, *reads: str) -> dict[str, Any]:
        common = ("privacy.epsilon", "heads.encoder", "heads.max_tokens", *of_sites("task"))
        return _on_model(name, *common, *reads) | {"models": ("heads.encoder",), "variant": "heads"}

    noise, tests = ("privacy.delta", "privacy.unit", _BY_PASSAGE), of_sites("public_test")
    at_sites, labels = AtSites(_with_head, ("heads.encoder",)), of_sites("labels")
    return [
        ReleaseStage(
            run=releases.assign_heads, at_sites=at_sites, **fields("assign", *noise, "assign.group")
        ),
        ReleaseStage(
            run=releases.contrast_heads,
            at_sites=at_sites,
            **fields("contrast", *noise, "heads.rounds", "contrast.group", *labels),
        ),
        PublicStage(
            run=_public_report,
            writes=_PUBLISHED,
            files=tests,
            states_budget=True,
            **fields("report", "method", *labels, *of_sites("columns"), *tests),
        ),
    ]


def _on_model(name: str, *reads: str) -> dict[str, Any]:
    """What a stage has, whichever its kind."""
    fields = {"name": name, "about": _ABOUT[name], "after": _AFTER[name], "reads": reads, "own_folder": True}
    return fields | {
        "optional": (_BY_PASSAGE,),
        "models": ("model.name",),
        "checks": (InputCheck(inputs.check),),
    }


def _assigning(job: SiteJob[Settings]) -> Trainer:
    from hushtune.pipelines.federate.recipes.full.private import Client

    return Client(job)


def _contrasting(job: SiteJob[Settings]) -> Trainer:
    from hushtune.pipelines.federate.recipes.full.client import Contrasting

    return Contrasting(job)


def _with_head(job: SiteJob[Settings]) -> Trainer:
    from hushtune.pipelines.federate.recipes.heads.private import Client

    return Client(job)


def _scoring(job: SiteJob[Settings]) -> Trainer:
    from hushtune.pipelines.federate.recipes.full.client import Evaluator

    return Evaluator(job)


def _public_report(job: PublicJob[Settings]) -> None:
    from hushtune.pipelines.federate import public_report

    public_report.run(job)


def _form(settings: Settings) -> str | None:
    tasks = {name: [site["task"], site.get("columns")] for name, site in settings.sites.items()}
    return hash_json(tasks)[:16] if settings.is_private else None


RECIPE = Recipe[Settings](
    name="federate",
    stages=stages_for,
    events=releases.events,
    forecast=forecast.forecast,
    durations=forecast.durations,
    experiments=canaries.experiments,
)

PIPELINE = Pipeline(
    name="federate",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    find_paid_values=find_paid_values,
    resolve_settings=inputs.completed,
    variants=[{"privacy.epsilon": 1}, {"privacy.epsilon": 1, "recipe": "full"}],
    sample=Sample(
        ("sample_prompts.jsonl", *(f"sample_sites/{s}{end}.jsonl" for s in _SITES for end in ("", "-test"))),
        _SAMPLE,
    ),
    reader=Reader(inputs.at_site, _form, opens_one_file=False),
    layout=preflight.LAYOUT,
    inspect=check.lines,
    summary=summary.lines,
    highlights=summary.highlights,
    purge=unprotected.purge,
)
