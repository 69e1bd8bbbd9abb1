"""What a privacy statement means, in words that can be quoted to someone who does not know the field."""

import math

from hushtune.base.files import Json

_WEAKEST_GUESS, _LARGEST_DELTA = 0.999, 0.001
_UNITS = {"user": "one user's data", "record": "one record"}
_LIMITS = (
    "This does not hide what is true of the group, since that is what the outputs are meant to show. "
    "It does not protect people who are only written about in others' records, and it protects no one from "
    "whoever can read the private file or the vault."
)
_SEVERAL = {
    "record": "A person with several records is protected less, as ε and δ grow with their number.",
    "user": "A person with several ids is protected less, as ε and δ grow with their number.",
}


def explain_privacy(privacy: Json) -> list[str]:
    """Return paragraphs that say in plain words what the statement in `privacy.json` guarantees.

    They may be quoted alone, so they name what weakens the claim.
    """
    unit = _UNITS[privacy["unit"]]
    claim = (
        f"Random noise was added to every figure that was computed from the private records, and ε measures "
        f"how much {unit} can still show through it in this output alone."
    )
    waived = [
        f"A check was waived: {caveat}" for caveat in {w["caveat"]: 0 for w in privacy.get("waivers") or ()}
    ]
    limits = [_LIMITS, _SEVERAL[privacy["unit"]], *waived, "The privacy statement lists further limits."]
    return [
        " ".join(
            [claim, _explain_bound(unit, privacy["epsilon"], privacy["delta"]), _explain_total(privacy, unit)]
        ),
        " ".join(limits),
    ]


def _explain_total(privacy: Json, unit: str) -> str:
    """Return sentences on what all the outputs of the data set reveal together."""
    if not (budget := privacy.get("budget")):
        return "Other outputs of this data set would add to that, and their total is not known here."
    if budget["epsilon_spent"] <= privacy["epsilon"] + 1e-9:
        return "Any later spending on this data set adds to that."
    bound = _explain_bound(unit, budget["epsilon_spent"], budget["delta_spent"])
    return f"Someone who sees every output of this data set so far may learn more. {bound}"


def best_guess_rate(epsilon: float, delta: float) -> float:
    """Return the most often that any test can tell two neighbouring data sets apart, from an even bet."""
    return 1 - (1 - delta) * math.exp(-epsilon) / (1 + math.exp(-epsilon))


def _explain_bound(unit: str, epsilon: float, delta: float) -> str:
    """Return sentences on what this epsilon and delta rule out, or that they rule out little."""
    if best_guess_rate(epsilon, delta) > _WEAKEST_GUESS or delta > _LARGEST_DELTA:
        return (
            f"At ε {epsilon:.4g} and δ {delta:g} the guarantee is weak: it does not rule out that someone "
            f"learns whether {unit} was used, and what it says."
        )
    # Rounded up, so that neither figure promises too much.
    factor, guess = (
        math.ceil(10 * math.exp(epsilon)) / 10,
        math.ceil(1000 * best_guess_rate(epsilon, delta)) / 10,
    )
    return (
        f"At ε {epsilon:.4g}, adding or removing {unit} makes any outcome at most {factor:g} times as "
        f"likely, plus a chance of δ, which is {delta:g}. Someone who knows all the other data, and starts "
        f"from an even bet on whether {unit} was used, guesses right at most {guess:g}% of the time."
    )
