"""Neighbouring histories for the replay audit: the same commands, with one unit in the file or without it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hushtune.base.files import Json
from hushtune.operations.audit.sandbox import FEW_UNITS, NAME, format_rows, open_budget_command

CANARY_ID = "canary"

EXTREME = "one extreme unit"
HELD_OUT = "an extreme unit that is held out"
HELD_OUT_NEWCOMER = "a unit that arrives in a batch, and is held out"
EDITED = "a unit that is edited between batches"
NEWCOMER = "a unit that arrives in a batch, and is then edited"
EDITED_AFTER_APPROVAL = "a unit that is edited after the approval"
ONLY_NEWCOMER = "a unit that is the only newcomer of a batch"
DEPARTED = "a unit that leaves the file after the approval"
EMPTY_ID = "a unit that arrives with an empty id"
HALF_WRITTEN = "a unit whose row is half written"
PASTING = "a unit that pastes a public text"
UNAPPROVED = "a faulty unit before any approval"
RENAMED = "one extreme unit, while all other ids change"
GUESSED = "a unit whose text is put into a public file"
ONLY_CHANGE = "a unit that is the only change in the file"
FORGOTTEN = "a unit that is forgotten"

_CUT_CHARACTERS, _GUESSES = 4, 12


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A pipeline with its settings, and the made-up data that it is run on."""

    name: str
    params: Json
    models: Sequence[str] = ()
    file: str
    """The private file that the canary is in."""
    crowd: Callable[[int], list[Json]]
    """The other units' rows in that file, after so many batches of newcomers."""
    canary: Callable[[int], list[Json]]
    """The canary's rows, after so many edits."""
    id_column: str = "user_id"
    held_out_id: str | None = None
    """An id that falls in the holdout, if there is one."""
    public_file: str
    public_rows: list[Json]
    public_stage: str
    """The first stage that reads the public file."""
    other_files: Mapping[str, list[Json]] = field(default_factory=dict)
    takes_batches: bool = False

    @property
    def unit(self) -> str:
        """Whom its budget protects: "record" or "user"."""
        return str(self.params["privacy"]["unit"])

    @property
    def honest_sites(self) -> int:
        """The sites whose noise a secure sum may count on: all but one, which may take away its own."""
        return max(1, len(self.other_files))

    @property
    def has_ids(self) -> bool:
        """Whether several rows can be one unit."""
        return self.unit == "user" or "record_column" in self.params["data"]


class Step(NamedTuple):
    """Writing some files, and then one command."""

    command: tuple[str, ...]
    files: tuple[tuple[str, str], ...] = ()
    draws: bool = False
    """Whether it has to draw noise in the history without the canary, or else nothing would be tested."""
    may_fail: bool = False

    @property
    def is_unattended(self) -> bool:
        """Whether its command is one whose output may not depend on any unit."""
        return self.command[0] in ("run", "stage")


class Neighbours(NamedTuple):
    """Two histories of commands that differ in one unit, the canary."""

    canary: str
    without: list[Step]
    with_canary: list[Step]


def build_neighbours(subject: Subject) -> Iterator[Neighbours]:
    """Yield every pair of histories that the replay audit runs for a subject."""
    without, with_canary = _Histories(subject, False).all(), _Histories(subject, True).all()
    for canary, steps in without.items():
        yield Neighbours(canary, steps, with_canary[canary])


@dataclass(frozen=True)
class _Histories:
    """Builds a subject's histories, with the canary or without."""

    subject: Subject
    has_canary: bool

    def all(self) -> dict[str, list[Step]]:
        """Return the steps of each history, by what the canary does in it."""
        subject = self.subject
        first, edited, edited_again = (subject.canary(edits) for edits in range(3))
        paid = [*self._approved(first), Step(("run",), draws=True)]
        unscheduled = [*paid, Step(("budget", "revoke", NAME))]
        varied = [subject.canary(edits)[0] for edits in range(_GUESSES if subject.has_ids else 1)]
        pasted = [first[0] | subject.public_rows[0]]
        nameless = [row | {subject.id_column: ""} for row in first]
        histories = {
            EXTREME: paid,
            EDITED_AFTER_APPROVAL: [*self._approved(first), Step(("run",), self._file(edited), draws=True)],
            DEPARTED: [*self._approved(first), Step(("run",), self._file([]), draws=True)],
            EMPTY_ID: self._arriving(nameless),
            HALF_WRITTEN: self._arriving(first[:1], is_cut=True),
            PASTING: self._arriving(pasted),
            UNAPPROVED: [
                self._approved([])[0],
                Step(("stage", "ingest"), self._file(nameless, is_cut=True), may_fail=True),
                Step(("run",), may_fail=True),
            ],
            GUESSED: [
                *self._approved(varied),
                Step(("run",), draws=True),
                Step(("budget", "revoke", NAME)),
                Step(("stage", subject.public_stage), self._public_file(varied), may_fail=True),
                Step(("run",), may_fail=True),
            ],
            ONLY_CHANGE: [*unscheduled, Step(("stage", "ingest"), self._file(edited)), Step(("run",))],
        }
        if subject.takes_batches:
            histories[EDITED] = [*paid, self._batch(edited), self._batch(edited_again, number=2)]
            histories[ONLY_NEWCOMER] = [*self._arriving(first)[:-1], self._batch(first, number=0)]
            # In the last batch of these two, the canary is all that has changed.
            histories[NEWCOMER] = [
                *self._arriving(self._lookalike(first)),
                self._batch(self._lookalike(edited)),
            ]
            histories[HALF_WRITTEN].append(self._batch(first[:1]))
            renamed = [row | {subject.id_column: row[subject.id_column].upper()} for row in subject.crowd(0)]
            histories[RENAMED] = [*paid, Step(("run",), self._beside(renamed, first), may_fail=True)]
        if subject.held_out_id:
            held_out = [row | {subject.id_column: subject.held_out_id} for row in first]
            histories[HELD_OUT] = [*self._approved(held_out), Step(("run",), draws=True)]
            if subject.takes_batches:
                histories[HELD_OUT_NEWCOMER] = self._arriving(held_out)
        if subject.unit == "user":
            histories[FORGOTTEN] = [
                *unscheduled,
                Step(("forget", NAME, "--user", CANARY_ID)),
                Step(("run",), may_fail=True),
                Step(("approve", "--refresh", *FEW_UNITS)),
                Step(("run",)),
            ]
        return histories

    def _approved(self, canary: list[Json]) -> list[Step]:
        """Return the steps that write a workspace, open its budget and approve its run."""
        subject = self.subject
        others = {**subject.other_files, subject.public_file: subject.public_rows}
        files = (
            ("params.yaml", json.dumps(subject.params)),
            *((name, format_rows(name, rows)) for name, rows in others.items()),
            *self._file(canary),
        )
        schedule = ("--standing", "--every", "0") if subject.takes_batches else ()
        return [Step(open_budget_command(subject.unit), files), Step(("approve", *schedule, *FEW_UNITS))]

    def _arriving(self, canary: list[Json], is_cut: bool = False) -> list[Step]:
        """Return steps in which the canary arrives unseen: before a batch, or else before the run."""
        if not self.subject.takes_batches:
            return [*self._approved([]), Step(("run",), self._file(canary, 0, is_cut), draws=True)]
        return [*self._approved([]), Step(("run",), draws=True), self._batch(canary, is_cut)]

    def _batch(self, canary: list[Json], is_cut: bool = False, number: int = 1) -> Step:
        """Return the step that writes the grown file, and draws a scheduled batch."""
        return Step(("run",), self._file(canary, number, is_cut), draws=True)

    def _file(self, canary: list[Json], batches: int = 0, is_cut: bool = False) -> tuple[tuple[str, str]]:
        """Return the private file's name and text, after so many batches of newcomers."""
        return self._beside(self.subject.crowd(batches), canary, is_cut)

    def _beside(self, crowd: list[Json], canary: list[Json], is_cut: bool = False) -> tuple[tuple[str, str]]:
        """Return the private file's name and text, with the canary after the crowd if this history has it."""
        name = self.subject.file
        if not self.has_canary:
            return ((name, format_rows(name, crowd)),)
        text = format_rows(name, crowd + canary)
        return ((name, text[:-_CUT_CHARACTERS] if is_cut else text),)

    def _lookalike(self, canary: list[Json]) -> list[Json]:
        """Return the canary's rows under a used id in capitals, which moves the count of changed ids."""
        column = self.subject.id_column
        return [row | {column: self.subject.crowd(0)[0][column].upper()} for row in canary]

    def _public_file(self, guesses: list[Json]) -> tuple[tuple[str, str]]:
        """Return the name and text of a public file of guesses at the canary.

        Both histories get the guesses. They are the whole file, so that a check for overlap fires.
        """
        name, columns = self.subject.public_file, self.subject.public_rows[0]
        return (
            (name, format_rows(name, [{column: guess[column] for column in columns} for guess in guesses])),
        )
