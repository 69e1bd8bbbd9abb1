"""A row of the audit's result: what is claimed, and what was measured."""

from dataclasses import dataclass

CURVE, COINS, REPLAY, NOISE = AUDITS = "curve", "coins", "replay", "noise"


@dataclass(frozen=True, kw_only=True)
class AuditFinding:
    """One row of the audit: a claim of privacy, and the lower bound that was measured against it."""

    mechanism: str
    canary: str
    epsilon_claimed: float
    epsilon_lower_bound: float
    """The epsilon, at `delta`, of a mechanism of the claimed kind whose mu is `mu_lower_bound`."""
    delta: float
    trials: int
    """The runs on each side, the draws of noise, the coins or the replayed calls."""
    audit: str
    """Which audit measured it: curve, noise, coins or replay."""
    step: str = ""
    """The charged event, where the row is about one part of `mechanism`."""
    mu_claimed: float
    mu_lower_bound: float
    faults: tuple[str, ...] = ()
    """What a replay found to depend on the canary, other than through noise."""

    @property
    def refutes_claim(self) -> bool:
        """Whether the row has a fault, or a bound above its claim.

        The claimed mu follows from the events' noise, so only epsilon shows a wrong calibration.
        """
        return (
            bool(self.faults)
            or self.mu_lower_bound > self.mu_claimed
            or self.epsilon_lower_bound > self.epsilon_claimed
        )
