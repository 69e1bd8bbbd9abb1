"""`metrics.json` and `report.html`, with or without a budget. They quote no text."""

from statistics import fmean

from hushtune.base.files import Json
from hushtune.engine.reports import html
from hushtune.pipelines.federate.global_state import GlobalState
from hushtune.pipelines.federate.settings import Settings

METRIC_NAMES = {"accuracy": "accuracy", "f1": "F1", "rouge_l": "ROUGE-L"}


def build_metrics(
    settings: Settings, scores: dict[str, Json], assigned: GlobalState, trained: GlobalState, notice: str
) -> Json:
    """Return the content of `metrics.json`: the scores, the traffic, the groups and the sites' faults.

    Args:
        settings: The workspace's settings.
        scores: Each site's score and its model's place, by name.
        assigned: The result of the `assign` stage.
        trained: The result of the `contrast` stage.
        notice: A sentence on what privacy the models have.
    """
    stages = {"assign": assigned.rounds, "contrast": trained.rounds}
    all_rounds = [
        {"stage": stage, "round": number, **facts}
        for stage, rounds in stages.items()
        for number, facts in enumerate(rounds, 1)
    ]
    values = [score["value"] for score in scores.values() if score["value"] is not None]
    return {
        "notice": notice,
        "differential_privacy": settings.is_private,
        "method": settings.method,
        "mean": fmean(values) if values else None,
        "sites": scores,
        "bytes_sent": {
            way: sum(facts[f"bytes_{way}"] for facts in all_rounds) for way in ("to_sites", "from_sites")
        },
        "groups": {
            stage: _compute_group_shares(list(scores), rounds) for stage, rounds in stages.items() if rounds
        },
        "left_out": [
            {"stage": facts["stage"], "round": facts["round"], "site": site, "why": why}
            for facts in all_rounds
            for site, why in facts["left_out"].items()
        ],
        "restarted": sorted({site for facts in all_rounds for site in facts["restarted"]}),
        "untrained": [site for site in scores if all(site in facts["left_out"] for facts in trained.rounds)],
    }


def render_page(settings: Settings, metrics: Json, privacy: Json | None) -> str:
    """Return the HTML of the report. `privacy` is the privacy statement, or None without a budget."""
    name = privacy["data_set"] if privacy else settings.data.name
    return html.render_report(
        "hushtune.pipelines.federate", name=name, metrics=metrics, privacy=privacy, names=METRIC_NAMES
    )


def _compute_group_shares(names: list[str], rounds: list[Json]) -> Json:
    """Return for each site the share of the rounds in which each other site was in its group."""
    return {
        name: {other: fmean(other in facts["groups"][name] for facts in rounds) for other in names}
        for name in names
    }
