"""hushtune spends a differential-privacy budget once, and gives back data that can be reused for ever."""

from typing import TYPE_CHECKING, Any

from hushtune.base import telemetry
from hushtune.base.errors import BadInput, HushtuneError, Refused

telemetry.switch_off()

if TYPE_CHECKING:
    from hushtune.api import (
        Answer,
        Budget,
        Change,
        Credit,
        Listed,
        Plan,
        Predictions,
        Score,
        StageResult,
        add_documents,
        approve,
        ask,
        audit,
        benchmark,
        check,
        export,
        highlights,
        init,
        list_documents,
        open_budget,
        plan,
        predict,
        raise_budget,
        reconcile_budget,
        record_in_dvc,
        remove_documents,
        revoke_approvals,
        run,
        run_stage,
        score,
        show_budget,
    )

__all__ = [
    "Answer",
    "BadInput",
    "Budget",
    "Change",
    "Credit",
    "HushtuneError",
    "Listed",
    "Plan",
    "Predictions",
    "Refused",
    "Score",
    "StageResult",
    "add_documents",
    "approve",
    "ask",
    "audit",
    "benchmark",
    "check",
    "export",
    "highlights",
    "init",
    "list_documents",
    "open_budget",
    "plan",
    "predict",
    "raise_budget",
    "reconcile_budget",
    "record_in_dvc",
    "remove_documents",
    "revoke_approvals",
    "run",
    "run_stage",
    "score",
    "show_budget",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that `hushtune --help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'hushtune' has no attribute {name!r}")
    from hushtune import api

    return getattr(api, name)
