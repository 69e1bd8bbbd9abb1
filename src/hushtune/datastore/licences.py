"""From a licence's name to its tier. What is not recognised is restricted."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

Trainable = Literal["public_domain", "permissive", "attribution"]
Tier = Literal[Trainable, "restricted"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""From the freest to the strictest."""

_VERSION = r"( v?\d( \d)?)?( universal| international| unported)?"
_NAMES: dict[Tier, str] = {
    "public_domain": r"public domain( mark)?|pd|cc0|cc zero|cc pdm|cc pddc|(odc )?pddl|unlicense"
    r"|creativecommons org publicdomain (zero|mark)",
    "permissive": r"mit|isc|apache|0bsd|bsd( [23] clause)?",
    # Share-alike and non-commercial terms would bind the model, so they are not here.
    "attribution": r"cc by|odc by|creative commons attribution|creativecommons org licenses by",
}
_FILLER = {"the", "licence", "license", "version", "http", "https", "www"}


def tier_of(licence: str, own: Mapping[str, Tier]) -> Tier:
    """`own` goes before the built-in names. Of several licences the strictest counts, even after an OR."""
    if tier := _named(licence, own):
        return tier
    parts = re.split(r"(?i)[,;|]|\s(?:and|or)\s", licence)
    return max((_named(part, own) or "restricted" for part in parts), key=TIERS.index)


def _named(licence: str, own: Mapping[str, Tier]) -> Tier | None:
    name = _plain(licence)
    tiers = [tier for other, tier in own.items() if _plain(other) == name]
    tiers += [tier for tier, names in _NAMES.items() if re.fullmatch(f"({names}){_VERSION}", name)]
    return tiers[0] if tiers else None


def _plain(licence: str) -> str:
    return " ".join(word for word in re.findall(r"[^\W_]+|[?!]", licence.casefold()) if word not in _FILLER)
