"""The keys of `params.yaml` in the tables pipeline."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from hushtune.base.settings import Section, redacted_repr
from hushtune.engine import site_settings as federated
from hushtune.engine.settings import DataSettings
from hushtune.pipelines.tables.cells.schema import LocaleName
from hushtune.pipelines.tables.cells.values import cell_to_text

_UNSEEN = "A site on a node is not asked whether its cells fit the schema. Run hushtune check FILE there."


class _Absent:
    """A descriptor that makes its attribute look undefined."""

    def __get__(self, instance: object, owner: type) -> None:
        """Raise `AttributeError`, as if there were no such attribute."""
        raise AttributeError("schema")


class _Base(DataSettings):
    """Hides pydantic's old `schema` method, which would stand in for the setting where that is withheld."""


_Base.schema = _Absent()  # type: ignore[assignment]


class Data(_Base):
    """The private table, its schema, and the rows by which the result is judged."""

    file_fields = ("schema",)

    schema: Any = None
    """The name of a YAML file with each column's public type, bounds and categories, or that mapping itself.
    Null estimates a schema from the private table, with a part of the budget. A new workspace names the
    sample's schema.
    """
    target: str | None = Field(default=None, min_length=1)
    """The column that users of the synthetic rows will predict. It joins every marginal of the default
    workload, and the report gives an AUC for it. Null favours no column. A new workspace names the sample's
    column `readmitted`.
    """
    record_column: str | None = Field(default=None, min_length=1)
    """The column of each record's own id, by which a batch tells new records from old ones under the record
    unit. It is left out of the synthetic table. With null, records have no ids.
    """
    holdout: float | None = Field(default=None, gt=0, le=0.5)
    """The share of the units, such as 0.2, that is kept out of the schema and the marginals and counted with
    noise, to judge the synthetic rows by. Null holds none out. It is for a table at one site.
    """


class Estimate(Section):
    """How a schema is estimated. These settings count only while `data.schema` is null."""

    share: float = Field(default=0.2, ge=0.01, le=0.9)
    """The share of the plan's precision (1/σ²) that pays for estimating the schema. The rest pays for the
    marginals.
    """
    bins: int = Field(default=16, ge=2, le=256)
    """The most bins that an estimated column of numbers or dates gets."""
    locale: LocaleName = None
    """The locale, such as de or en_US, that settles the decimal mark in 1.986 and the order of day and month
    in 03/04/2024. Null infers both from noisy counts.
    """


class Marginals(Section):
    """Which marginals are measured, and by which method."""

    method: Literal["aim", "independent", "flaim", "naive-flaim", "distaim"] = "aim"
    """The recipe: `aim` for a table at one site, or `flaim` across sites. The baselines are `independent`,
    which measures each column alone, and across sites `naive-flaim` and `distaim`.
    """
    workload: list[list[str]] | None = Field(default=None, min_length=1, max_length=5000)
    """The marginals that should come out well, each a list of 1 to 5 columns, such as `[[age, sex, smoker]]`.
    Null is up to 1,000 pairs of columns, each together with `data.target`.
    """
    model_mb: float = Field(default=8, gt=0, le=1000)
    """The cap on the graphical model's size, in megabytes. A marginal that would take the model over it is
    not measured.
    """

    @model_validator(mode="after")
    def _check_workload(self) -> Self:
        """Raise `ValueError` unless each marginal of the workload has 1 to 5 columns."""
        if not all(1 <= len(set(marginal)) <= 5 for marginal in self.workload or ()):
            raise ValueError("Each marginal of marginals.workload must have 1 to 5 columns.")
        return self


class Federation(federated.Federation):
    """The sites, and how they take part in the rounds. These settings count only across sites."""

    rounds: int = Field(default=10, ge=1, le=1000)
    """The number of rounds in which sites pick marginals and count them."""
    rate: float = Field(default=1.0, gt=0, le=1)
    """The share of the sites that takes part in each round. Sites take turns, in a public order."""
    local_steps: int = Field(default=1, ge=1, le=20)
    """The number of marginals that a site picks in each of its rounds."""
    measured_by: Literal["pickers", "everyone"] = "everyone"
    """Who counts a picked marginal: `everyone` in the round, or only its `pickers`, as in the FLAIM paper."""


class Fit(Section):
    """How the graphical model is fitted to the noisy marginals."""

    steps: int = Field(default=5000, ge=50, le=10**6)
    """The number of steps of mirror descent. More fit the marginals more closely, and take longer."""


def _normalize_value(value: Any) -> Any:
    """Return one value of a rule as JSON holds it, with a date as text. Raise `ValueError` for several."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"A rule or rows.given has {redacted_repr(value)} where a single value belongs.")
    return value


def _normalize_condition(wanted: Any) -> Any:
    """Validate what a condition asks of one column, a value, a list or a range, and return it as JSON."""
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
    """One rule that every synthetic row keeps: a condition that is forbidden, or a column that is derived."""

    never: Condition | None = Field(default=None, min_length=1)
    """A condition that no row may meet in full. For each column it gives a value, a list, a range with `min`
    or `max`, or null for a missing value.
    """
    column: str | None = None
    """The column that `follows` or `sum_of` fills in."""
    follows: list[str] | None = Field(default=None, min_length=1)
    """The columns that determine `column`. Rows that agree in them get one value: the one that `by` states,
    or else the model's commonest.
    """
    by: dict[Any, Any] | None = None
    """The value of `column` for each value of the one column in `follows`."""
    sum_of: list[str] | None = Field(default=None, min_length=1)
    """The columns whose sum `column` is. It is missing if one of them is."""

    @field_validator("follows", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: Any) -> Any:
        """Accept one column's name for `follows`, in place of a list."""
        return [names] if isinstance(names, str) else names

    @field_validator("by")
    @classmethod
    def _normalize_by(cls, by: dict[Any, Any] | None) -> dict[Any, Any] | None:
        """Return the mapping `by` as JSON holds it, with texts for keys."""
        return by and {
            cell_to_text(_normalize_value(key)): _normalize_value(value) for key, value in by.items()
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Raise `ValueError` unless the keys make one of the three forms of a rule."""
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
        """Every column that the rule names. One that it fills in comes first."""
        return list(self.never or (str(self.column), *(self.follows or self.sum_of or ())))


class Rows(Section):
    """Which synthetic rows are drawn from the model."""

    count: int | None = Field(default=None, ge=1, le=10**7)
    """The number of rows to draw. Null is as many as the noisy counts show."""
    given: Condition | None = None
    """A condition that every row meets, such as `{ward: surgery, age: {min: 65}}`. The other columns are
    drawn from the model given it. Null draws from the whole table.
    """
    rules: list[Rule] | None = Field(default=None, max_length=1000)
    """Rules that every row keeps, such as `[{never: {sex: male, pregnant: true}}]`. They add to those under
    `rules` in the schema's file. Null adds none.
    """


class Settings(federated.SiteSettings):
    """All the settings of a tables workspace.

    Once a workspace is loaded, `data.schema` holds the schema itself, and `rows.rules` has that file's rules
    too.
    """

    data: Data
    estimate: Estimate = Estimate()
    marginals: Marginals = Marginals()
    federation: Federation = Federation()
    fit: Fit = Fit()
    rows: Rows = Rows()

    @property
    def has_sites(self) -> bool:
        """Whether the table is split among sites, which keep their own rows."""
        return self.marginals.method not in ("aim", "independent") or self.federation.sites is not None

    def protected_column(self) -> str | None:
        """Return the column whose ids stand for the units, or None if each row stands for itself."""
        if self.privacy.unit == "record":
            return self.data.record_column
        return super().protected_column()

    def list_remarks(self) -> list[str]:
        """Return what a plan and a run say of these settings: that sites on nodes are not fully checked."""
        remarks = super().list_remarks()
        return [_UNSEEN, *remarks] if self.has_nodes else remarks

    def with_sorted_schema(self, schema: dict[str, Any]) -> Self:
        """Return a copy whose `data.schema` is `schema`, with the columns in the order of their names.

        Rounds number the columns so, because a release's key ignores their order, and it may change before a
        resume.
        """
        data = self.data.model_copy(update={"schema": dict(sorted(schema.items()))})
        return self.model_copy(update={"data": data})

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        """Raise `ValueError` unless the method, the sites, the schema and the holdout go together."""
        if self.marginals.method == "aim" and self.federation.sites:
            raise ValueError("aim is for one site. With federation.sites, set marginals.method to flaim.")
        if self.has_sites and self.data.schema is None:
            raise ValueError(
                "Sites need a common data.schema. One can estimate it with aim, and share out/schema.yaml."
            )
        if self.has_sites and self.data.holdout is not None:
            raise ValueError("data.holdout is for a table at one site. Across sites, set it to null.")
        return self
