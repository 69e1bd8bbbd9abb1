"""What Prefect's UI shows after a stage, as Markdown. It comes from out/ and the lock file alone."""

from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_parquet
from hushtune.engine.reports.markdown import as_text
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.preferences.report import summary
from hushtune.readers.layouts.pairs import FIELDS

_EXAMPLES = 5


def of_stage(stage: str, workspace: Workspace) -> dict[str, str]:
    out = workspace.root / "out"
    if stage == "pairs":
        return {"example-pairs": _examples(read_parquet(out / "pairs.parquet"))}
    if stage == "report":
        return {
            "verdict": f"# Verdict\n\n{as_text(summary.verdict_lines(read_document(out / 'metrics.json')))}"
        }
    return {}


def _examples(pairs: list[Json]) -> str:
    shown = (as_text(f"{field:<9} {pair[field]}" for field in FIELDS) for pair in pairs[:_EXAMPLES])
    return "\n\n".join([f"# Example pairs\n\nThe first of {len(pairs)} synthetic pairs.", *shown])
