"""The keys of `params.yaml` that every federated pipeline has."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, NotRequired, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from hushtune.base.files import Json
from hushtune.base.settings import Section
from hushtune.engine.settings import CoreSettings
from hushtune.privacy.ledger.accounts import NAME_PATTERN


class SiteEntry(TypedDict):
    """One site, as `federation.sites` lists it."""

    file: str
    """On the site's own machine. A relative path starts at data.private."""
    node: NotRequired[str | None]


class Federation(Section):
    """The `federation` section: the sites that hold the data, and how far they are trusted."""

    sites: dict[str, SiteEntry] | None = Field(default=None, min_length=1)
    """The sites by name, each with its `file` and, if it runs on another machine, its Ray `node`. Null makes
    each file of `data.private` a site."""
    colluders: int = Field(default=1, ge=0)
    """The number of sites that may pool what they know of their own noise without weakening the guarantee. A
    larger number adds more noise."""
    timeout: float = Field(default=600, gt=0, le=1e6)
    """The seconds to wait for a site's answer, after which it counts as dropped out."""


class SiteSettings(CoreSettings):
    """The settings of a pipeline whose data may lie at several sites."""

    shares_noise: ClassVar[bool] = True
    """Whether each site adds only a part of a sum's noise."""

    federation: Federation = Federation()
    """The sites that hold the data, and how far they are trusted."""

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        """Reject a site with an invalid name, or whose `node` does not fit `compute.ray`."""
        through_client = (self.compute.ray or "").startswith("ray://")
        for name, site in (self.federation.sites or {}).items():
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(
                    f"{name!r} cannot name a site: use up to 64 letters, digits, '.', '_' and '-'."
                )
            if site.get("node") and not self.compute.ray:
                raise ValueError(f"Site {name} has a node, and that needs compute.ray.")
            if through_client and not site.get("node"):
                raise ValueError(
                    f"Site {name} needs a node, since with ray:// this machine is not in the cluster."
                )
        return self

    @model_validator(mode="after")
    def _check_colluders(self) -> Self:
        """Reject a `federation.colluders` below the number of sites whose noise the coordinator can see."""
        here = sum(not site.get("node") for site in (self.federation.sites or {}).values())
        if self.shares_noise and self.has_nodes and self.federation.colluders < here:
            raise ValueError(
                "A site without a node keeps its noise in the coordinator's vault, where it protects no "
                f"other site. Set federation.colluders to at least {here}, or give every site a node."
            )
        return self

    @property
    def has_nodes(self) -> bool:
        """Whether any site runs on a machine of its own."""
        return any(site.get("node") for site in (self.federation.sites or {}).values())

    def list_remarks(self) -> list[str]:
        """Return a warning if users at sites on several machines could count twice."""
        unchecked = "A user with rows at two sites counts twice, and that cannot be checked across nodes."
        return [unchecked] if self.has_nodes and self.privacy.unit == "user" else []

    def record_terms(self, site: Mapping[str, Any]) -> Json:
        """Return the settings that say what a site's record is, which its own ledger keeps with a charge."""
        return {}

    def private_names(self) -> tuple[str, ...]:
        """Return `data.private`, and the name of each listed site's file."""
        return self.data.private, *map(self.site_file_name, (self.federation.sites or {}).values())

    def site_file_name(self, site: SiteEntry) -> str:
        """Return the name of a listed site's file."""
        return self.join_to_private(site["file"])

    def join_to_private(self, name: str) -> str:
        """Return a file's name with `data.private` before it, unless it is absolute or on the hub."""
        return name if name.startswith(("/", "~", "hf://")) else f"{self.data.private}/{name}"
