"""`hushtune split`: one table dealt out to made-up sites. The parts are as private as the table."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from hushtune.base.arrays import Floats, Integers
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, write_durably
from hushtune.base.formats import jsonl_lines
from hushtune.pipelines.tables.dates import iso_date
from hushtune.pipelines.tables.reading import USER, names_in, read_table
from hushtune.pipelines.tables.values import finite_in, is_marker
from hushtune.readers.sources import Source
from hushtune.sites import splits

_MOST_INDICATORS = 20


def split(
    source: Source,
    folder: Path,
    sites: int,
    by: str = "iid",
    label: str | None = None,
    concentration: float = 0.1,
    user_column: str | None = None,
    seed: int = 0,
) -> list[Path]:
    _check_folder(folder)
    if seed < 0 or not 0 < concentration < math.inf:
        raise BadInput("--seed must not be negative, and --concentration must be a number above 0.")
    rows = read_table(source, None, user_column, leave_out=[user_column] if user_column else [])
    parts = dealt(rows, sites, by, label, concentration, np.random.default_rng(seed))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = [folder / f"site-{number + 1:0{len(str(sites))}}.jsonl" for number in range(sites)]
    for file, part in zip(files, parts, strict=True):
        named = ({user_column if name == USER else name: text for name, text in row.items()} for row in part)
        write_durably(file, "".join(jsonl_lines(named)).encode(), mode=0o600)  # type: ignore[arg-type]
    return files


def dealt(
    rows: Sequence[Json],
    sites: int,
    by: str,
    label: str | None,
    concentration: float,
    rng: np.random.Generator,
) -> list[list[Json]]:
    """A user's rows all go where their last one does."""
    units = {row.get(USER, number): row for number, row in enumerate(rows)}
    if not 1 <= sites <= len(units):
        raise BadInput("--sites must be at least 1, and no more than there are rows or users.")
    site_of = dict(
        zip(units, _sites_of(list(units.values()), sites, by, label, concentration, rng), strict=True)
    )
    parts: list[list[Json]] = [[] for _ in range(sites)]
    for number, row in enumerate(rows):
        parts[site_of[row.get(USER, number)]].append(row)
    return parts


def _sites_of(
    rows: list[Json], sites: int, by: str, label: str | None, concentration: float, rng: np.random.Generator
) -> Integers:
    if by == "iid":
        return splits.iid(len(rows), sites, rng)
    if by == "clustered":
        return splits.clustered(
            np.hstack([_features([row[n] for row in rows]) for n in names_in(rows)]), sites, rng
        )
    if label not in names_in(rows):
        raise BadInput(f"--by label needs --label, with one of: {', '.join(names_in(rows))}.")
    labels = np.unique([row[label] for row in rows], return_inverse=True)[1]
    return splits.label_skew(labels, sites, concentration, rng)


def _features(texts: list[str]) -> Floats:
    """A rank from 0 to 1 for numbers and dates, and else an indicator for each common value."""
    amounts = {text: day.toordinal() if (day := iso_date(text)) else finite_in(text) for text in set(texts)}
    if all(amount is not None or is_marker(text) for text, amount in amounts.items()):
        return rankdata([-math.inf if amounts[t] is None else amounts[t] for t in texts])[:, None] / len(
            texts
        )
    common = [text for text, _ in Counter(texts).most_common(_MOST_INDICATORS)]
    return (np.array(texts, object)[:, None] == np.array(common, object)) / math.sqrt(2)


def _check_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder, and nothing is overwritten.")
    around = (folder.resolve(), *folder.resolve().parents)
    if any(place.name == "out" and (place.parent / "params.yaml").exists() for place in around):
        raise BadInput(f"{folder} lies under out/, which is published.")
