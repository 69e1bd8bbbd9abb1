"""The keys of `params.yaml` in the tables pipeline."""

import datetime
from typing import Annotated, Any, Literal, Self

from babel import Locale, UnknownLocaleError
from pydantic import AfterValidator, Field, field_validator, model_validator

from hushtune.base.settings import Section, redacted_repr
from hushtune.engine import site_settings as federated
from hushtune.engine.settings import DataSettings
from hushtune.pipelines.tables.cells.values import cell_to_text

TRUSTED = (
    "distaim assumes a trusted aggregator: the coordinator sees each cohort's counts without noise. "
    "The privacy claim covers what it publishes, and not what it sees."
)
_UNSEEN = "A site on a node is not asked whether its cells fit the schema. Run hushtune check FILE there."


def _normalize_locale(name: str | None) -> str | None:
    try:
        return name and str(Locale.parse(name.replace("-", "_")))
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"{redacted_repr(name)} is no locale, such as en_US, en_GB or de.") from None


LocaleName = Annotated[str | None, AfterValidator(_normalize_locale)]


class _Absent:
    def __get__(self, instance: object, owner: type) -> None:
        raise AttributeError("schema")


class _Base(DataSettings):
    """Hides pydantic's old `schema` method, which would stand in for the setting where that is withheld."""


_Base.schema = _Absent()  # type: ignore[assignment]


class Data(_Base):
    schema: Any = None
    """A file's name, or the schema itself. Once a workspace is loaded, it is the schema itself."""
    target: str | None = Field(default=None, min_length=1)
    record_column: str | None = Field(default=None, min_length=1)
    """The column of the records' ids, by which a batch tells new records from old ones."""
    holdout: float | None = Field(default=None, gt=0, le=0.5)
    """The share of the units that is kept apart, to judge the synthetic rows by."""


class Estimate(Section):
    share: float = Field(default=0.2, ge=0.01, le=0.9)
    bins: int = Field(default=16, ge=2, le=256)
    locale: LocaleName = None


class Marginals(Section):
    method: Literal["aim", "independent", "flaim", "naive-flaim", "distaim"] = "aim"
    workload: list[list[str]] | None = Field(default=None, min_length=1, max_length=5000)
    model_mb: float = Field(default=8, gt=0, le=1000)

    @model_validator(mode="after")
    def _check_workload(self) -> Self:
        if not all(1 <= len(set(marginal)) <= 5 for marginal in self.workload or ()):
            raise ValueError("Each marginal of marginals.workload must have 1 to 5 columns.")
        return self


class Federation(federated.Federation):
    rounds: int = Field(default=10, ge=1, le=1000)
    rate: float = Field(default=1.0, gt=0, le=1)
    local_steps: int = Field(default=1, ge=1, le=20)
    measured_by: Literal["pickers", "everyone"] = "everyone"


class Fit(Section):
    steps: int = Field(default=5000, ge=50, le=10**6)


def _normalize_value(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"A rule or rows.given has {redacted_repr(value)} where a single value belongs.")
    return value


def _normalize_condition(wanted: Any) -> Any:
    if isinstance(wanted, list) and wanted:
        return list(map(_normalize_value, wanted))
    if not isinstance(wanted, dict):
        return _normalize_value(wanted)
    if not wanted or not wanted.keys() <= {"min", "max"} or None in wanted.values():
        raise ValueError("A range in a rule or in rows.given takes min, max or both.")
    return {end: _normalize_value(value) for end, value in wanted.items()}


Condition = dict[str, Annotated[Any, AfterValidator(_normalize_condition)]]
"""For each column a value, a list of values, or a range. Null is a missing value."""


class Rule(Section):
    never: Condition | None = Field(default=None, min_length=1)
    column: str | None = None
    follows: list[str] | None = Field(default=None, min_length=1)
    by: dict[Any, Any] | None = None
    sum_of: list[str] | None = Field(default=None, min_length=1)

    @field_validator("follows", mode="before")
    @classmethod
    def _take_one(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("by")
    @classmethod
    def _as_json(cls, by: dict[Any, Any] | None) -> dict[Any, Any] | None:
        return by and {
            cell_to_text(_normalize_value(key)): _normalize_value(value) for key, value in by.items()
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys = {key for key, value in self if value is not None}
        if keys not in ({"never"}, {"column", "follows"}, {"column", "follows", "by"}, {"column", "sum_of"}):
            raise ValueError(
                "A rule is {never: ...}, {column: ..., follows: ...} or {column: ..., sum_of: ...}."
            )
        if self.column in self.columns[1:] or (self.by and len(self.columns) > 2):
            raise ValueError("A column cannot follow from itself, and by goes with one column in follows.")
        return self

    @property
    def columns(self) -> list[str]:
        return list(self.never or (str(self.column), *(self.follows or self.sum_of or ())))


class Rows(Section):
    count: int | None = Field(default=None, ge=1, le=10**7)
    given: Condition | None = None
    rules: list[Rule] | None = Field(default=None, max_length=1000)
    """Once a workspace is loaded, those of the schema's file are among them."""


class Settings(federated.SiteSettings):
    data: Data
    estimate: Estimate = Estimate()
    marginals: Marginals = Marginals()
    federation: Federation = Federation()
    fit: Fit = Fit()
    rows: Rows = Rows()

    @property
    def has_sites(self) -> bool:
        return self.marginals.method not in ("aim", "independent") or self.federation.sites is not None

    def protected_column(self) -> str | None:
        """Returns the column whose ids stand for the units, or None if each row stands for itself."""
        if self.privacy.unit == "record":
            return self.data.record_column
        return super().protected_column()

    def list_remarks(self) -> list[str]:
        return (
            [TRUSTED] * (self.marginals.method == "distaim")
            + [_UNSEEN] * self.has_nodes
            + super().list_remarks()
        )

    def with_sorted(self, schema: dict[str, Any]) -> Self:
        """Rounds number the columns by name. A key ignores their order, so it may change before a resume."""
        data = self.data.model_copy(update={"schema": dict(sorted(schema.items()))})
        return self.model_copy(update={"data": data})

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.marginals.method == "aim" and self.federation.sites:
            raise ValueError("aim is for one site. With federation.sites, set marginals.method to flaim.")
        if self.has_sites and self.data.schema is None:
            raise ValueError(
                "Sites need a common data.schema. One can estimate it with aim, and share out/schema.yaml."
            )
        if self.has_sites and self.data.holdout is not None:
            raise ValueError("data.holdout is for a table at one site. Across sites, set it to null.")
        return self
