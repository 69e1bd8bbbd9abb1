"""`hushtune export`: the pairs, the reward, the model or a review sheet, made from out/."""

import json
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hold_lock, read_document, write_document, write_durably
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine.account import find_spendable_account
from hushtune.engine.receipts import list_current_stages
from hushtune.engine.reports.explanation import explain_privacy
from hushtune.engine.reports.text import escape_markdown, format_percent
from hushtune.engine.stage import ReleaseStage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.pipelines.preferences import review_sheet
from hushtune.pipelines.preferences.api import (
    FACTS,
    collect_reward_facts,
    locate_tuned_model,
    require_preference_settings,
)
from hushtune.pipelines.preferences.export_folder import CARD, STATEMENT, check_empty, fill_atomically
from hushtune.pipelines.preferences.report import evidence, headline
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest
from hushtune.pipelines.preferences.report.metrics import describe_noisy_agreement
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.privacy.boundary.statement import build_statement
from hushtune.privacy.ledger.reconciliation import build_public_summary
from hushtune.readers.layouts.exports import FORMATS
from hushtune.readers.sources import could_include_folder

REWARD, MODEL, REVIEW = "reward", "model", "review"
_MADE_BY = {"pairs": "pairs", REWARD: "reward", MODEL: "align", REVIEW: "judge"}


def export_results(workspace: Workspace, folder: Path, formats: Sequence[str]) -> list[Path]:
    """Write the pairs, the reward, the tuned model or a review sheet to a folder, with a card and statement.

    Args:
        workspace: A preferences workspace whose out/ is current as far as what is exported.
        folder: A new or empty folder outside out/.
        formats: Formats of pairs, or `reward`, `model` or `review` alone. Empty means all those of pairs.

    Returns:
        The paths that were written, with the card and the privacy statement last.

    Raises:
        BadInput: If a format is unknown, the folder is unfit, or out/ lacks what is asked for.
    """
    settings = require_preference_settings(workspace, "export")
    names = list(dict.fromkeys([formats] if isinstance(formats, str) else formats)) or list(FORMATS)
    kind = _choose_export_kind(names)
    _check_folder(workspace, folder)
    with hold_lock(workspace.scratch / "lock", "this workspace"):
        privacy = _build_export_statement(workspace, kind)
        with fill_atomically(folder) as draft:
            # The statement comes first, so that nothing is ever there without it.
            write_document(draft / STATEMENT, privacy)
            if kind == REWARD:
                facts = _write_reward(workspace, draft)
            elif kind == MODEL:
                facts = _write_model(workspace, draft)
            elif kind == REVIEW:
                facts = _write_review_sheet(workspace, draft)
            else:
                facts = _write_pairs(names, workspace, draft)
            (draft / CARD).write_text(
                _render_card(kind=kind, settings=settings, privacy=privacy, **facts), "utf-8"
            )
    last = [folder / CARD, folder / STATEMENT]
    return [path for path in sorted(folder.glob("[!.]*")) if path not in last] + last


def _choose_export_kind(names: list[str]) -> str:
    """Return what the named formats export: `pairs`, `reward`, `model` or `review`. Refuse a mixture."""
    known = (*FORMATS, REWARD, MODEL, REVIEW)
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"There is no format {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if set(names) <= set(FORMATS):
        return "pairs"
    if len(names) > 1:
        raise BadInput(
            "The reward, the model and a review each have a card, so export each to its own folder."
        )
    return names[0]


def _check_folder(workspace: Workspace, folder: Path) -> None:
    """Raise `BadInput` unless the target folder is empty, and lies outside out/ and the private data."""
    check_empty(folder)
    if folder.resolve().is_relative_to((workspace.root / "out").resolve()):
        raise BadInput(
            f"{folder} lies under out/, whose files must all come from one run. Name another folder."
        )
    if could_include_folder(workspace.private, folder):
        raise BadInput(f"{folder} lies within data.private, so it would be read as private data.")


def _build_export_statement(workspace: Workspace, kind: str) -> Json:
    """Return the privacy statement that covers every release from which the export was made."""
    last = _MADE_BY[kind]
    if last not in list_current_stages(workspace):
        raise BadInput(f"out/ has no {kind} for these settings. To get that far: hushtune run --until {last}")
    released = (stage for stage in workspace.stages.until(last) if isinstance(stage, ReleaseStage))
    excerpts = [read_document(workspace.root / stage.outputs[1]) for stage in released]
    # Another workspace may have spent since this one last ran.
    account = find_spendable_account(workspace)
    totals = build_public_summary(account) if account else workspace.read_lock_entry()
    return build_statement(excerpts, totals.get("budget"))


def _write_pairs(names: Sequence[str], workspace: Workspace[Any], folder: Path) -> Json:
    """Write the synthetic pairs in each named format, and return the values for their card."""
    from huggingface_hub import DatasetCardData

    pairs, formats = read_parquet(workspace.root / "out/pairs.parquet"), [FORMATS[name] for name in names]
    for each in formats:
        (folder / each.file).write_bytes(each.text(pairs).encode())
    # datasets reads all of a folder's configs as one file type.
    configs: list[Json] = [
        {"config_name": n, "data_files": FORMATS[n].file} for n in names if n != "csv" or len(names) == 1
    ]
    configs[0]["default"] = True
    tags = ["dpo", "synthetic", "differential-privacy"]
    metadata = DatasetCardData(task_categories=["text-generation"], tags=tags, configs=configs)
    return {
        "metadata": metadata,
        "count": len(pairs),
        "formats": formats,
        "clusters": _list_labelling_clusters(workspace),
    }


def _write_reward(workspace: Workspace[Any], folder: Path) -> Json:
    """Copy the releases that make up the reward, and its local models. Return the values for its card."""
    from huggingface_hub import ModelCardData

    out, facts = workspace.root / "out", collect_reward_facts(workspace.settings)
    for stage in ("pca", "reward"):
        for name in (f"releases/{stage}.json", f"releases/{stage}.safetensors"):
            write_durably(folder / name, (out / name).read_bytes())
    revisions = Rewards.from_folder(out).embedding
    for key, fact in (("embed.model", "embedder"), ("embed.encoder", "encoder")):
        if key not in revisions:
            facts[fact] = None
        elif local := hub.find_local_folder(facts[fact], workspace.root):
            hub.fetch(facts[fact], workspace.root, revisions[key])
            facts[fact] = fact
            shutil.copytree(local, folder / fact, ignore=shutil.ignore_patterns(".*"))
    write_document(folder / FACTS, facts)
    released = read_arrays(out / "releases/reward.safetensors")
    return {
        "metadata": ModelCardData(tags=["reward-model", "differential-privacy"]),
        "encoder": facts["encoder"] and workspace.settings.embed.encoder,
        "shares": dict(zip(released["clusters"].tolist(), released["shares"].tolist(), strict=True)),
        "agreement": evidence.read_calibration(describe_noisy_agreement(released), len(released["shares"])),
    }


def _write_model(workspace: Workspace[Any], folder: Path) -> Json:
    """Save the tuned model with its adapter merged in, and return the values for its card."""
    from huggingface_hub import ModelCardData

    from hushtune.models.adapters import save_merged

    save_merged(*locate_tuned_model(workspace), folder)
    name = workspace.settings.align.model
    metadata = ModelCardData(
        base_model=None if hub.find_local_folder(name, workspace.root) else name.partition("@")[0],
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["dpo", "differential-privacy"],
    )
    verdict = None
    if "report" in list_current_stages(workspace, or_incomplete=True):
        verdict = headline.compose_headline(read_document(workspace.root / "out/metrics.json"))
    return {"metadata": metadata, "clusters": _list_labelling_clusters(workspace), "verdict": verdict}


def _write_review_sheet(workspace: Workspace[Any], folder: Path) -> Json:
    """Write the blind sheet of the tuned model's and its base's replies. Return the values for its card."""
    from huggingface_hub import DatasetCardData

    contest = group_by_contest(read_parquet(workspace.root / "out/verdicts.parquet"))["aligned", "base"]
    if all(row["aligned"] == row["base"] for row in contest):
        raise BadInput("The tuned model and its base gave the same replies, so there is nothing to review.")
    (folder / review_sheet.FILE).write_bytes(review_sheet.format_sheet(contest).encode())
    metadata = DatasetCardData(tags=["differential-privacy"])
    return {"metadata": metadata, "clusters": _list_labelling_clusters(workspace)}


def _list_labelling_clusters(workspace: Workspace) -> list[int]:
    """Return the numbers of the clusters that labelled any of the synthetic pairs."""
    return sorted({pair["cluster"] for pair in read_parquet(workspace.root / "out/pairs.parquet")})


def _render_card(**values: Any) -> str:
    """Return the text of the export's README.md, from the card's template and these values."""
    loader = PackageLoader(__package__, ".")
    pages = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    pages.filters |= {
        "code": to_code_span,
        "in_plain_words": explain_privacy,
        "number": lambda value: f"{value:g}",
    }
    pages.filters |= {"percent": format_percent, "as_text": escape_markdown}
    return pages.get_template("card.md.jinja").render(version=version("hushtune"), **values)


def to_code_span(text: str) -> str:
    """Wrap text in a Markdown code span, escaped so that it cannot break out of it."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return "`" + escaped.replace("`", "'").replace("<", "\\u003c") + "`"
