"""Runs every pipeline's audits, and shares out the risk of refuting a true claim."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hushtune.base import extras
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.progress import progress_bar
from hushtune.base.settings import redacted_repr
from hushtune.engine.pipeline import load_pipeline
from hushtune.privacy.audit import canaries
from hushtune.privacy.audit.experiments import run_experiment
from hushtune.privacy.audit.findings import AUDITS, AuditFinding
from hushtune.privacy.noise import Noise

AUDITED = ("preferences", "tables", "text", "federate")
RISK = 0.001
"""The chance, at most, that any row at all refutes a claim that is true."""
RESULT_FILE = "findings.pickle"

_WORKER = ("-m", "hushtune.cli.audit_worker")
_EXTRAS = {"preferences": "finetune", "tables": "tables", "federate": "federate"}
# A tiny model gains nothing from threads, and the processes would fight over the cores.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def audit(*, trials: int = 15_000, pipelines: Sequence[str] = ()) -> list[AuditFinding]:
    """Test the privacy claim on made-up data. It touches no vault, downloads nothing and spends nothing.

    Args:
        trials: The number of runs on each side of an experiment, and of coins for each release.
        pipelines: The names of the pipelines to audit. If it is empty, all that spend a budget.

    Returns:
        One finding for each row of the audit.

    Raises:
        BadInput: If there are under 100 trials, or a pipeline has no audit.
        HushtuneError: If a made-up run fails.
    """
    if trials < 100:
        raise BadInput("An audit needs at least 100 trials.")
    for name in pipelines:
        if name not in AUDITED:
            raise BadInput(f"There is no audit of {redacted_repr(name)}. Choose from: {', '.join(AUDITED)}.")
    chosen = [name for name in AUDITED if name in pipelines or not pipelines]
    lacking = [_EXTRAS[name] for name in chosen if name in _EXTRAS and not extras.is_installed(_EXTRAS[name])]
    for extra in lacking:
        warnings.warn(
            extras.format_install_hint(extra, f"The audit leaves out whole runs of {extra}, which"),
            stacklevel=2,
        )
    runnable = [name for name in chosen if name not in lacking]
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(_start_worker(name, trials, RISK / 2 / len(chosen)))
            for name in runnable
        }
        findings = _run_curve_audits(chosen, trials, RISK / 2)
        with progress_bar("Auditing whole runs", len(workers)) as advance:
            for name, (process, folder) in workers.items():
                findings += _collect_findings(name, process, folder)
                advance(1)
    return sorted(findings, key=lambda finding: AUDITS.index(finding.audit))


def _run_curve_audits(pipelines: Sequence[str], trials: int, risk: float) -> list[AuditFinding]:
    """Run every experiment of these pipelines, sharing `risk` among them."""
    experiments = [experiment for name in pipelines for experiment in load_pipeline(name).experiments()]
    experiments += canaries.experiments()
    return [run_experiment(each, trials, Noise(), risk / len(experiments)) for each in experiments]


@contextmanager
def _start_worker(pipeline: str, trials: int, risk: float) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Starts the audits of a pipeline's whole runs. On leaving, the process and its folder are gone."""
    with tempfile.TemporaryDirectory(prefix="hushtune-audit-") as name:
        folder = Path(name)
        # It imports the very code that this process did, and cannot find the real vault.
        places = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "HUSHTUNE_HOME": name}
        command = [sys.executable, *_WORKER, pipeline, name, str(trials), str(risk)]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | _ENVIRONMENT | places,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield process, folder
        finally:
            process.kill()
            process.wait()


def _collect_findings(pipeline: str, process: subprocess.Popen[bytes], folder: Path) -> list[AuditFinding]:
    """Wait for a pipeline's worker, and return its findings. Raise `HushtuneError` if it failed."""
    if process.wait() != 0:
        last_line = "".join((folder / "log").read_text("utf-8", "replace").splitlines()[-1:])
        raise HushtuneError(f"The audit of {pipeline} ended with status {process.returncode}. {last_line}")
    result = pickle.loads((folder / RESULT_FILE).read_bytes())
    if isinstance(result, str):
        raise HushtuneError(result)
    return list(result)
