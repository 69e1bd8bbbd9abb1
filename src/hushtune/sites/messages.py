"""The messages between a coordinator and a site. On the wire each is one safetensors document."""

import hashlib
import re
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, get_args

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json, hash_json
from hushtune.base.formats import array_to_json, decode_arrays, encode_arrays, json_to_array

_ENVELOPE = "__message__"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]+")


class Terms(NamedTuple):
    """What a run was charged for. A site never spends beyond these terms."""

    run: str
    snapshot: str
    noise_multiplier: float
    colluders: int = 0
    trusted: bool = False
    """Whether the coordinator may have sums without noise."""
    steps: int = 0
    """All steps of training. With a noise multiplier of 0 they have no noise, and nothing was charged."""
    sampling_rate: float = 1.0
    charge: Json | None = None
    """The charge as the ledger has it, for a site that has a budget of its own."""


@dataclass(frozen=True)
class Identify:
    """A request for the id of the present content of the site's file."""

    accepted: list[str] | None = None
    """For a sample's budget, the digests of the only content that the site may take."""


@dataclass(frozen=True)
class Hold:
    """A request that the site keep a copy of its records, which must be those of `snapshot`."""

    snapshot: str
    cost: Json | None = None
    """The epsilon, the delta and the events that are about to be charged."""


@dataclass(frozen=True)
class Snapshot:
    """The reply to `Identify` and `Hold`."""

    id: str
    """Keyed by the site's own secret, so it tells only whether the content has changed."""


@dataclass(frozen=True)
class Screen:
    """A request for the preflight's findings in the site's present file."""

    snapshot: str | None = None
    """Asks only whether the file still holds every record of this snapshot."""


@dataclass(frozen=True)
class Findings:
    """The reply to `Screen`."""

    found: list[list[str]]
    """A check's name and a fixed text, for the coordinator's operator alone."""


@dataclass(frozen=True)
class RollCall:
    """A request that the site load its records and send its public key for the run."""

    terms: Terms


@dataclass(frozen=True)
class Present:
    """The reply to `RollCall`."""

    public_key: str


@dataclass(frozen=True)
class Ask:
    """A request for an answer that the site makes private by itself."""

    terms: Terms
    label: str
    share: float
    arrays: Arrays


@dataclass(frozen=True)
class Train:
    """A request for the result of `steps` of training on the site's rows. If charged, each is a noisy sum."""

    terms: Terms
    label: str
    steps: int
    arrays: Arrays


@dataclass(frozen=True)
class Answer:
    """The reply to `Ask` and `Train`."""

    arrays: Arrays


@dataclass(frozen=True)
class Contribute:
    """A request for the site's part of a sum over the keys in `roster`. A share of 0 asks for no noise."""

    terms: Terms
    label: str
    share: float
    roster: list[str]
    arrays: Arrays

    @property
    def purpose(self) -> str:
        """A digest of the request, which is the same at every site of one sum."""
        query = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in self.arrays.items()}
        return hash_json([self.label, self.share, sorted(self.roster), query])


@dataclass(frozen=True)
class Masked:
    """The reply to `Contribute`: the site's masked part of the sum, in whole multiples of `step`."""

    purpose: str
    """The digest of the request that the masks and the noise were made for."""
    step: float
    arrays: Arrays


@dataclass(frozen=True)
class Fault:
    """The reply to any request that the site could not carry out."""

    kind: Literal["absent", "input", "refused", "failed"]
    text: str
    """Holds nothing of the site's data."""


Request = Identify | Screen | Hold | RollCall | Ask | Contribute | Train
Reply = Snapshot | Findings | Present | Answer | Masked | Fault
_BY_NAME = {kind.__name__: kind for kind in get_args(Request | Reply)}


def encode(message: Request | Reply) -> bytes:
    """Serialize a message as the bytes of a safetensors document."""
    plain = {field.name: getattr(message, field.name) for field in fields(message)}
    arrays = plain.pop("arrays", {})
    return encode_arrays({**arrays, _ENVELOPE: json_to_array([type(message).__name__, plain])})


def decode(content: bytes) -> Request | Reply:
    """Rebuild the message that `encode` serialized."""
    arrays = decode_arrays(content)
    name, plain = array_to_json(arrays.pop(_ENVELOPE))
    if "terms" in plain:
        plain["terms"] = Terms(*plain["terms"])
    if any(field.name == "arrays" for field in fields(_BY_NAME[name])):
        plain["arrays"] = arrays
    return _BY_NAME[name](**plain)


def require_plain_name(name: object, kind: str) -> None:
    """Raise `Refused` unless a name from a request is safe as a part of a file's name at the site."""
    if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name)):
        raise Refused(f"The name of a {kind} may hold only ASCII letters, digits, hyphens and underscores.")
