"""The keys of `params.yaml` that every federated pipeline has."""

import re
from typing import ClassVar, NotRequired, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from hushtune.base.files import Json
from hushtune.base.settings import Section
from hushtune.engine.settings import CoreSettings
from hushtune.privacy.ledger.accounts import NAME_PATTERN


class SiteEntry(TypedDict):
    file: str
    """On the site's own machine. A relative path starts at data.private."""
    node: NotRequired[str | None]


class Federation(Section):
    sites: dict[str, SiteEntry] | None = Field(default=None, min_length=1)
    colluders: int = Field(default=1, ge=0)
    timeout: float = Field(default=600, gt=0, le=1e6)


class SiteSettings(CoreSettings):
    shares_noise: ClassVar[bool] = True
    """Whether each site adds only a part of a sum's noise."""

    federation: Federation = Federation()

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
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
        here = sum(not site.get("node") for site in (self.federation.sites or {}).values())
        if self.shares_noise and self.has_nodes and self.federation.colluders < here:
            raise ValueError(
                "A site without a node keeps its noise in the coordinator's vault, where it protects no "
                f"other site. Set federation.colluders to at least {here}, or give every site a node."
            )
        return self

    @property
    def has_nodes(self) -> bool:
        return any(site.get("node") for site in (self.federation.sites or {}).values())

    def list_remarks(self) -> list[str]:
        unchecked = "A user with rows at two sites counts twice, and that cannot be checked across nodes."
        return [unchecked] if self.has_nodes and self.privacy.unit == "user" else []

    def record_terms(self) -> Json:
        """The settings that say what a record is, which a site's own ledger keeps with its charge."""
        return {}

    def private_names(self) -> tuple[str, ...]:
        return self.data.private, *map(self.site_file_name, (self.federation.sites or {}).values())

    def site_file_name(self, site: SiteEntry) -> str:
        return self.join_to_private(site["file"])

    def join_to_private(self, name: str) -> str:
        return name if name.startswith(("/", "~", "hf://")) else f"{self.data.private}/{name}"
