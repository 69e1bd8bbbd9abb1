"""`metrics.json` and `report.html`, with or without a budget. They quote no text."""

from statistics import fmean

from hushtune.base.files import Json
from hushtune.engine.reports import html
from hushtune.pipelines.federate.recipes.full.rounds import GlobalState
from hushtune.pipelines.federate.settings import Settings

METRICS = {"accuracy": "accuracy", "f1": "F1", "rouge_l": "ROUGE-L"}


def metrics(
    settings: Settings, sites: dict[str, Json], warmed: GlobalState, done: GlobalState, notice: str
) -> Json:
    stages = {"assign": warmed.rounds, "contrast": done.rounds}
    played = [
        {"stage": stage, "round": number, **facts}
        for stage, rounds in stages.items()
        for number, facts in enumerate(rounds, 1)
    ]
    values = [site["value"] for site in sites.values() if site["value"] is not None]
    return {
        "notice": notice,
        "differential_privacy": settings.is_private,
        "method": settings.method,
        "mean": fmean(values) if values else None,
        "sites": sites,
        "bytes_sent": {way: sum(r[f"bytes_{way}"] for r in played) for way in ("to_sites", "from_sites")},
        "groups": {stage: _together(list(sites), rounds) for stage, rounds in stages.items() if rounds},
        "left_out": [
            {"stage": r["stage"], "round": r["round"], "site": site, "why": why}
            for r in played
            for site, why in r["left_out"].items()
        ],
        "restarted": sorted({site for r in played for site in r["restarted"]}),
        "untrained": [site for site in sites if all(site in r["left_out"] for r in done.rounds)],
    }


def page(settings: Settings, found: Json, privacy: Json | None) -> str:
    name = privacy["data_set"] if privacy else settings.data.name
    return html.render_report(
        "hushtune.pipelines.federate", name=name, metrics=found, privacy=privacy, names=METRICS
    )


def _together(names: list[str], rounds: list[Json]) -> Json:
    """For each site, the share of the rounds in which each other was in its group."""
    return {
        name: {other: fmean(other in played["groups"][name] for played in rounds) for other in names}
        for name in names
    }
