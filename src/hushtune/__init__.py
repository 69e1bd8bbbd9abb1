"""hushtune spends a differential-privacy budget once, and gives back data that can be reused for ever."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushtune.base import telemetry
from hushtune.base.errors import BadInput, HushtuneError, Refused

telemetry.switch_off()

if TYPE_CHECKING:
    from hushtune.api import (
        approve,
        benchmark,
        check,
        export,
        forecast,
        forget,
        highlights,
        init,
        open_budget,
        plan,
        raise_budget,
        reconcile_budget,
        record_in_dvc,
        revoke_approvals,
        run,
        run_stage,
        score,
        show_budget,
        upgrade,
    )
    from hushtune.engine.forecast import Forecast
    from hushtune.engine.preview import Plan
    from hushtune.engine.stage import StageResult
    from hushtune.operations.audit.suite import audit
    from hushtune.operations.forgetting import Erasure
    from hushtune.pipelines.datastore.api import add_documents, list_documents, remove_documents
    from hushtune.pipelines.datastore.asking import Datastore, ask, load_datastore
    from hushtune.pipelines.datastore.results import Answer, Change, Credit, Listed
    from hushtune.pipelines.federate.api import Predictions, predict
    from hushtune.pipelines.preferences.agreement import Score
    from hushtune.pipelines.preferences.api import load_reward
    from hushtune.privacy.ledger.accounts import Budget

__all__ = [
    "Answer",
    "BadInput",
    "Budget",
    "Change",
    "Credit",
    "Datastore",
    "Erasure",
    "Forecast",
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
    "forecast",
    "forget",
    "highlights",
    "init",
    "list_documents",
    "load_datastore",
    "load_reward",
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
    "upgrade",
]
_HOMES = (
    "api",
    "pipelines.preferences.api",
    "pipelines.datastore.api",
    "pipelines.datastore.asking",
    "pipelines.datastore.results",
    "pipelines.federate.api",
    "operations.audit.suite",
)


def __dir__() -> list[str]:
    """Return the documented names."""
    return list(__all__)


def __getattr__(name: str) -> Any:
    """Import a documented name on first use, so that `hushtune --help` does not wait for the API."""
    if name not in __all__:
        raise AttributeError(f"module 'hushtune' has no attribute {name!r}")
    homes = (import_module(f"hushtune.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))
