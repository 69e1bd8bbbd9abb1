"""The coins audit: a coin puts each of many canaries into a raw file, and the release is searched for them.

The idea is that of Steinke, Nasr and Jagielski (arXiv 2305.08846). If a release is mu-GDP, no guess at a fair
coin is right with a chance above Phi(mu / 2). The confidence limit takes the guesses to be independent. They
are under the claimed Gaussian noise, because each canary has a direction of its own.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.operations.audit.sandbox import FEW_UNITS, Sandbox, format_rows, open_budget_command
from hushtune.privacy.audit.curves import compute_loss, gaussian_loss, least_rate
from hushtune.privacy.audit.findings import COINS, AuditFinding
from hushtune.privacy.events import GaussianEvent


@dataclass(frozen=True, kw_only=True)
class CoinGame:
    """A release to audit by coins: its settings, its canaries, and how to find them in the result."""

    name: str
    params: Json
    models: Sequence[str] = ()
    canaries: Sequence[Json]
    """Each is a record. A game with fewer than it needs is played several times."""
    files: Callable[[list[Json]], Mapping[str, list[Json]]]
    """From the canaries that are in, to the rows of each file."""
    last_release: str
    scores: Callable[[Path], Floats]
    """From the folder of results to a number for each canary, which is above 0 if it seems to be in."""


def play_coin_game(
    game: CoinGame, sandbox: Sandbox, coins: int, rng: np.random.Generator, risk: float
) -> AuditFinding:
    """Makes releases, each in a new vault, until at least so many coins have been guessed.

    A true claim is refuted with probability `risk` at most.
    """
    runs = math.ceil(coins / len(game.canaries))
    right = sum(_count_right_guesses(game, sandbox, rng) for _ in range(runs))
    guesses = runs * len(game.canaries)
    (charge,) = sandbox.budget().charges
    claimed = compute_loss([GaussianEvent.from_json(event) for event in charge["events"]], charge["delta"])
    accuracy = float(least_rate(right, guesses, risk))
    bound = gaussian_loss(max(0.0, 2 * float(ndtri(accuracy))), charge["delta"])
    return AuditFinding(
        audit=COINS,
        mechanism=game.name,
        canary=f"{len(game.canaries):,} records, each put in by a coin",
        mu_claimed=claimed.mu,
        mu_lower_bound=bound.mu,
        epsilon_claimed=charge["epsilon"],
        epsilon_lower_bound=bound.epsilon,
        delta=charge["delta"],
        trials=guesses,
    )


def _count_right_guesses(game: CoinGame, sandbox: Sandbox, rng: np.random.Generator) -> int:
    """Make one release with a random half of the canaries, and count those that are guessed rightly."""
    are_in = rng.random(len(game.canaries)) < 0.5
    files = game.files([canary for canary, is_in in zip(game.canaries, are_in, strict=True) if is_in])
    sandbox.clear(game.models)
    sandbox.write({name: format_rows(name, rows) for name, rows in files.items()})
    sandbox.write({"params.yaml": json.dumps(game.params)})
    for command in (
        open_budget_command("record"),
        ("run", "--spend", "--until", game.last_release, *FEW_UNITS),
    ):
        printed = sandbox.run(command)
        if printed.status != 0:
            raise sandbox.failure(game.name, command, printed)
    return int(((game.scores(sandbox.workspace / "out") > 0) == are_in).sum())
