"""What the private files show before they become records: who recurs, and which file repeats another."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from hushtune.engine.findings import PreflightFinding, PrivateData, RecordLayout
from hushtune.engine.preflight.similarity import shares_rows
from hushtune.engine.settings import CoreSettings
from hushtune.privacy.boundary.checks import DUPLICATE_FILES, REPEATED_IDS
from hushtune.readers.cells import is_blank, normalize_name
from hushtune.readers.faults import BadRow
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import File
from hushtune.readers.users import parse_user_id

_PERSON = (
    "(user|patient|person|customer|client|member|employee|student|subject|participant|respondent|author|"
    "rater|annotator|worker|account)"
)
_ID = re.compile(
    f"{_PERSON}(id|uuid|no|number|name)|{_PERSON}?(email(address)?|phone(number)?)|fullname|mrn|ssn"
)
# Such a column may also say yes or no, or name a kind.
_MAYBE_ID, _MOST_KINDS = re.compile("user|patient|customer|client|rater|annotator"), 20
_FEWEST_DOUBLED = 30
_NO_ID = {"na", "n/a", "nan", "none", "null", "-", "?"}


@dataclass
class FileScan:
    """What a pass over the raw rows of the private files has seen."""

    columns: set[str] = field(default_factory=set)
    repeated: set[str] = field(default_factory=set)
    """The columns of ids in which one id has several records."""
    files: list[tuple[File, Counter[Hashable]]] = field(default_factory=list)
    """Each with the hashes of its rows."""


def scan_files(private: Sequence[PrivateData], settings: CoreSettings, layout: RecordLayout) -> FileScan:
    """Read the raw rows of the private files, and note their columns, repeated ids and rows' hashes."""
    scan, first_record = FileScan(), dict[tuple[str, str], Hashable]()
    ids_among = cache(lambda header: _find_id_columns(header, settings))
    for data in private:
        wanted = layout.header(settings, data.site)
        for _, row in read_rows(data.source, wanted, lambda file, _: scan.files.append((file, Counter()))):
            scan.columns.update(row)
            cells = frozenset(
                (normalize_name(name), str(v).strip()) for name, v in row.items() if not is_blank(v)
            )
            scan.files[-1][1][hash(cells)] += 1
            for column in ids_among(tuple(row)):
                with suppress(BadRow):
                    user, record = parse_user_id(row, column), layout.record_of(settings, data.site, row)
                    if (
                        user.lower() not in _NO_ID
                        and first_record.setdefault((column, user), record) != record
                    ):
                        scan.repeated.add(column)
    kinds = Counter(column for column, _ in first_record)
    few = {
        column
        for column in kinds
        if _MAYBE_ID.fullmatch(normalize_name(column)) and kinds[column] <= _MOST_KINDS
    }
    scan.repeated -= few - {settings.data.user_column}
    return scan


def find_in_scan(scan: FileScan, name: str, names_files: bool = True) -> Iterator[PreflightFinding]:
    """Yield findings for ids that have several records, and for files that repeat rows.

    `name` is the data set's. Without `names_files`, no message names a file.
    """
    if scan.repeated:
        column = min(scan.repeated)
        yield repeated_ids_finding(f"An id in the column {column!r} has several records", column, name)
    if twins := _find_duplicate_files(scan.files):
        both = f"{twins[0].name} and {twins[1].name}" if names_files else "Two of its files"
        yield PreflightFinding(
            DUPLICATE_FILES,
            f"{both} hold the same rows, so those people would count twice and "
            "have half the protection. Keep one of the two.",
        )
    elif any(_is_doubled(rows) for _, rows in scan.files):
        yield PreflightFinding(
            DUPLICATE_FILES,
            "A private file has its rows twice, as when an export is pasted in again, so those people would "
            "have half the protection. Delete the second copy.",
        )


def _is_doubled(rows: Counter[Hashable]) -> bool:
    """Return whether nearly every row of a file occurs an even number of times."""
    return len(rows) >= _FEWEST_DOUBLED and sum(count % 2 == 0 for count in rows.values()) > 0.9 * len(rows)


def repeated_ids_finding(cause: str, column: str, name: str) -> PreflightFinding:
    """Return the finding that one person may have several records, with the advice to protect `column`."""
    return PreflightFinding(
        REPEATED_IDS,
        f"{cause}, and the budget protects each record alone, so what recurs could be published. Set "
        f"privacy.unit to user and data.user_column to {column}, and then repeat hushtune budget open "
        f"{name}. A budget that has spent keeps its unit.",
    )


def _find_id_columns(header: tuple[str, ...], settings: CoreSettings) -> list[str]:
    """Return the columns that seem to name a person, if the unit is the record."""
    if settings.privacy.unit == "user":
        return []
    named = settings.data.user_column
    others = [
        name
        for name in header
        if _ID.fullmatch(normalize_name(name)) or _MAYBE_ID.fullmatch(normalize_name(name))
    ]
    return list(dict.fromkeys([*filter(None, [named]), *others]))


def _find_duplicate_files(files: Sequence[tuple[File, Counter[Hashable]]]) -> tuple[File, File] | None:
    """Return two files that hold the same rows, or None.

    Each file meets the one before it, and the one that first had most of its rows. All pairs would take too
    long for a thousand shards.
    """
    first_in: dict[Hashable, int] = {}
    for number, (file, rows) in enumerate(files):
        origins: dict[int, int] = defaultdict(int)
        for row in rows:
            origins[first_in.setdefault(row, number)] += 1
        origins.pop(number, None)
        if not origins:
            continue
        for other in {max(origins, key=origins.__getitem__), number - 1}:
            if rows == files[other][1] or shares_rows(rows, files[other][1]):
                return files[other][0], file
    return None
