"""The curve audit's experiments on the `wasp` release."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.canaries import build_canary_experiments, place_on_circle
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.recipes.wasp.private import CentralVoters
from hushtune.pipelines.text.settings import Votes
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian

_RULE = Votes(rounds=2, top=2)
# The canary lies at the first of these, and the only other voter at the last.
_POOL = place_on_circle([0, 1, 2, 3], [0, 1, 2, 3])
_CANARY_VOTES = np.array([[1, 0.5, 0, 0], [0, 0, 0.5, 1]])


def build_experiments() -> list[Experiment]:
    """Return the audit's experiments on the noisy votes, for a record and for a user."""
    return build_canary_experiments("text.votes", _score_canary)


def _score_canary(points: Points, mechanism: Gaussian) -> Floats:
    """Run the rounds of voting, and return the product of their noisy votes with the canary's own."""
    voters = CentralVoters(points, _RULE, Allowance.of(mechanism))
    votes = sum(voters.vote(number, _POOL)[0].votes for number in range(_RULE.rounds))
    return np.array([np.sum(votes * _CANARY_VOTES)])
