"""The audits of one pipeline that run real commands. They need a process to themselves."""

from pathlib import Path

import numpy as np

from hushtune.operations.audit.coins import play
from hushtune.operations.audit.games import games
from hushtune.operations.audit.histories import neighbours_of
from hushtune.operations.audit.replay import Replayer
from hushtune.operations.audit.sandbox import Main, Sandbox
from hushtune.operations.audit.subjects import subjects
from hushtune.privacy.audit.findings import Finding
from hushtune.privacy.audit.noise_scale import measure_noise


def audit_whole_runs(pipeline: str, folder: Path, main: Main, trials: int, risk: float) -> list[Finding]:
    """Runs the replay, noise and coins audits in `folder`. Together they refute a true claim with
    probability `risk` at most."""
    own_subjects = [subject for subject in subjects() if subject.name.startswith(f"{pipeline}.")]
    own_games = [game for game in games() if game.name.startswith(f"{pipeline}.")]
    sandbox, each_risk = Sandbox(folder, main), risk / (len(own_subjects) + len(own_games))
    findings = []
    for subject in own_subjects:
        replayer = Replayer(subject, sandbox)
        findings += [replayer.replay(neighbours) for neighbours in neighbours_of(subject)]
        findings += measure_noise(subject.name, replayer.recorded_calls(), each_risk)
    for game in own_games:
        findings.append(play(game, sandbox, trials, np.random.default_rng(), each_risk))
    return findings
