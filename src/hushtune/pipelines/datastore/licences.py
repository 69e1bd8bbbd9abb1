"""From a licence's name to its tier. What is not recognised is restricted."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

Trainable = Literal["public_domain", "permissive", "attribution"]
Tier = Literal[Trainable, "restricted"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""From the freest to the strictest."""

_VERSION = r"( \d( \d)?)?( universal| international| unported)?"
_NAMES: dict[Tier, str] = {
    "public_domain": r"public domain( mark)?|pd|cc0|cc zero|cc pdm|cc pddc|(odc )?pddl|unlicense"
    r"|creativecommons org publicdomain (zero|mark)",
    "permissive": r"mit|isc|apache|0bsd|bsd( [23] clause)?",
    # Share-alike and non-commercial terms would bind the model, so they are not here.
    "attribution": r"cc by|odc by|creative commons attribution|creativecommons org licenses by",
}
_FILLER = {"the", "licence", "license", "version", "http", "https", "www"}


def find_tier(licence: str, overrides: Mapping[str, Tier]) -> Tier:
    """Return a licence's tier, which is "restricted" unless it is recognised.

    The user's `overrides` go before the built-in names. Of several licences the strictest counts, even after
    an OR.
    """
    if tier := _match_licence(licence, overrides):
        return tier
    parts = re.split(r"(?i)[,;|]|\s(?:and|or)\s", licence)
    return max((_match_licence(part, overrides) or "restricted" for part in parts), key=TIERS.index)


def _match_licence(licence: str, overrides: Mapping[str, Tier]) -> Tier | None:
    """Return the tier of a single licence's name, or None if it is unknown.

    An override for a name without a version covers all its versions.
    """
    name, rulings = (
        _normalize_name(licence),
        {re.escape(_normalize_name(other)): tier for other, tier in overrides.items()},
    )
    tiers = [tier for ruled, tier in rulings.items() if re.fullmatch(ruled, name)]
    general = [*rulings.items(), *((names, tier) for tier, names in _NAMES.items())]
    tiers += [tier for names, tier in general if re.fullmatch(f"({names}){_VERSION}", name)]
    return tiers[0] if tiers else None


def join_licences(licences: Sequence[str]) -> str:
    """Join several licences into one string, in which a blank one is written as "unknown".

    A blank among several must not vanish, since it is the strictest.
    """
    return ", ".join(name or "unknown" for name in licences) if any(licences) else ""


def _normalize_name(licence: str) -> str:
    """Return a licence's name in lower case, without punctuation or filler words such as "license"."""
    words = re.findall(r"[^\W_]+|[?!]", re.sub(r"\bv(?=\d)", "", licence.casefold()))
    return " ".join(word for word in words if word not in _FILLER)
