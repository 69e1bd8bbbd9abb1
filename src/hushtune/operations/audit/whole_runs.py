"""The audits of one pipeline that run real commands. They need a process to themselves."""

from pathlib import Path

import numpy as np

from hushtune.operations.audit.coins import play_coin_game
from hushtune.operations.audit.games import build_games
from hushtune.operations.audit.histories import build_neighbours
from hushtune.operations.audit.replay import Replayer
from hushtune.operations.audit.sandbox import Main, Sandbox
from hushtune.operations.audit.subjects import build_subjects
from hushtune.privacy.audit.findings import AuditFinding
from hushtune.privacy.audit.noise_scale import measure_noise


def audit_whole_runs(pipeline: str, folder: Path, main: Main, trials: int, risk: float) -> list[AuditFinding]:
    """Runs the replay, noise and coins audits in `folder`. Together they refute a true claim with
    probability `risk` at most."""
    own_subjects = [subject for subject in build_subjects() if subject.name.startswith(f"{pipeline}.")]
    own_games = [game for game in build_games() if game.name.startswith(f"{pipeline}.")]
    sandbox, each_risk = Sandbox(folder, main), risk / (len(own_subjects) + len(own_games))
    findings = []
    for subject in own_subjects:
        replayer = Replayer(subject, sandbox)
        findings += [replayer.replay(neighbours) for neighbours in build_neighbours(subject)]
        findings += measure_noise(subject.name, replayer.recorded_calls(), each_risk)
    for game in own_games:
        findings.append(play_coin_game(game, sandbox, trials, np.random.default_rng(), each_risk))
    return findings
