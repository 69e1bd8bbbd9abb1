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
from hushtune.base.formats import encode_jsonl_lines
from hushtune.pipelines.tables.cells.dates import parse_iso_date
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, read_table
from hushtune.pipelines.tables.cells.values import is_missing_marker, parse_finite
from hushtune.readers.sources import Source
from hushtune.sites import splits

_MOST_INDICATORS = 20


def split_table(
    source: Source,
    folder: Path,
    sites: int,
    by: str = "iid",
    label: str | None = None,
    concentration: float = 0.1,
    user_column: str | None = None,
    seed: int = 0,
) -> list[Path]:
    """Deal a table's rows out to made-up sites, and write each site's as a JSONL file that only you can read.

    Args:
        source: The table.
        folder: A new or empty folder for the files.
        sites: The number of sites.
        by: `iid` deals at random, `clustered` puts like rows together, and `label` skews each site's labels.
        label: The column of the labels, for `by="label"`.
        concentration: The Dirichlet parameter of that skew. The smaller it is, the more the sites differ.
        user_column: The column of users, whose rows stay together.
        seed: Settles the deal.

    Returns:
        The files that were written.

    Raises:
        BadInput: The table cannot be read, an option is out of range, or the folder is in use or published.
    """
    _check_folder(folder)
    if seed < 0 or not 0 < concentration < math.inf:
        raise BadInput("--seed must not be negative, and --concentration must be a number above 0.")
    rows = read_table(source, None, user_column, leave_out=[user_column] if user_column else [])
    parts = deal_rows(rows, sites, by, label, concentration, np.random.default_rng(seed))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = [folder / f"site-{number + 1:0{len(str(sites))}}.jsonl" for number in range(sites)]
    for file, part in zip(files, parts, strict=True):
        named = ({user_column if name == USER else name: text for name, text in row.items()} for row in part)
        write_durably(file, "".join(encode_jsonl_lines(named)).encode(), mode=0o600)  # type: ignore[arg-type]
    return files


def deal_rows(
    rows: Sequence[Json],
    sites: int,
    by: str,
    label: str | None,
    concentration: float,
    rng: np.random.Generator,
) -> list[list[Json]]:
    """Deal the rows out to `sites` parts, as `split_table` describes. A user's rows go with their last."""
    units = {row.get(USER, number): row for number, row in enumerate(rows)}
    if not 1 <= sites <= len(units):
        raise BadInput("--sites must be at least 1, and no more than there are rows or users.")
    site_of = dict(
        zip(units, _assign_sites(list(units.values()), sites, by, label, concentration, rng), strict=True)
    )
    parts: list[list[Json]] = [[] for _ in range(sites)]
    for number, row in enumerate(rows):
        parts[site_of[row.get(USER, number)]].append(row)
    return parts


def _assign_sites(
    rows: list[Json], sites: int, by: str, label: str | None, concentration: float, rng: np.random.Generator
) -> Integers:
    """Return the number of each row's site: at random, by cluster, or skewed by its label."""
    if by == "iid":
        return splits.split_iid(len(rows), sites, rng)
    if by == "clustered":
        return splits.split_by_cluster(
            np.hstack([_build_features([row[n] for row in rows]) for n in get_column_names(rows)]), sites, rng
        )
    if label not in get_column_names(rows):
        raise BadInput(f"--by label needs --label, with one of: {', '.join(get_column_names(rows))}.")
    labels = np.unique([row[label] for row in rows], return_inverse=True)[1]
    return splits.split_by_label_skew(labels, sites, concentration, rng)


def _build_features(texts: list[str]) -> Floats:
    """Encode a column for clustering: a rank from 0 to 1 for numbers and dates, and else one-hot values."""
    amounts: dict[str, float | None] = {}
    for text in set(texts):
        day = parse_iso_date(text)
        amounts[text] = day.toordinal() if day else parse_finite(text)
    if all(amount is not None or is_missing_marker(text) for text, amount in amounts.items()):
        ranks = rankdata([-math.inf if amounts[text] is None else amounts[text] for text in texts])
        return ranks[:, None] / len(texts)
    common = [text for text, _ in Counter(texts).most_common(_MOST_INDICATORS)]
    return (np.array(texts, object)[:, None] == np.array(common, object)) / math.sqrt(2)


def _check_folder(folder: Path) -> None:
    """Raise `BadInput` if the folder holds anything, or lies under a workspace's published `out/`."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder, and nothing is overwritten.")
    around = (folder.resolve(), *folder.resolve().parents)
    if any(place.name == "out" and (place.parent / "params.yaml").exists() for place in around):
        raise BadInput(f"{folder} lies under out/, which is published.")
