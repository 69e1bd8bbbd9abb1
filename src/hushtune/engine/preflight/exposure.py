"""Keeping the private files out of Git and DVC."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hushtune.engine.findings import PreflightFinding
from hushtune.engine.samples import is_as_bundled
from hushtune.engine.versioning import run_git
from hushtune.privacy.boundary.checks import TRACKED_FILE
from hushtune.readers.sources import Source, list_local_files


def hide_from_git(sources: Sequence[Source], root: Path) -> None:
    """List each private file that `git add .` would stage in Git's own exclude file.

    That file is never committed, which matters because a shard's name may be private too.
    """
    folders = [source.resolve() for source in sources if isinstance(source, Path) and source.is_dir()]
    for file in _list_exposed(sources, "--no-index"):
        # The whole folder, so that the next shard is covered as well.
        path = next((f for f in folders if file.is_relative_to(f) and not root.is_relative_to(f)), file)
        top, exclude = run_git(
            file.parent, "rev-parse", "--show-toplevel", "--git-path", "info/exclude"
        ).stdout.splitlines()
        if Path(top).is_relative_to(path):
            path = file
        pattern = os.fsencode("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path.relative_to(top).as_posix()))
        listing = file.parent / exclude
        listing.parent.mkdir(exist_ok=True)
        with listing.open("a+b") as listed:
            listed.seek(0)
            if pattern not in listed.read().splitlines():
                listed.write(b"\n# Private data of a hushtune workspace.\n" + pattern + b"\n")


def find_tracked(sources: Sequence[Source], root: Path) -> Iterator[PreflightFinding]:
    """Yield a finding if Git or DVC tracks any of the private files."""
    if _list_exposed(sources):
        yield PreflightFinding(
            TRACKED_FILE,
            "Git tracks the private file, or is told not to ignore it. Take it out with git rm --cached "
            "FILE, and out of any commit that has it.",
        )
    places = {place for file in _list_private_files(sources) for place in (file, *file.parents)}
    if any(place.is_relative_to(root) and Path(f"{place}.dvc").is_file() for place in places - {root}):
        yield PreflightFinding(
            TRACKED_FILE,
            "DVC tracks the private file, so dvc push would upload it. Take it out with dvc remove FILE.dvc, "
            "and out of the cache and the remotes with dvc gc.",
        )


def _list_private_files(sources: Iterable[Source]) -> set[Path]:
    """Return the local files of the sources, less the bundled samples."""
    return {
        file.resolve() for source in sources if not is_as_bundled(source) for file in list_local_files(source)
    }


def _list_exposed(sources: Sequence[Source], *options: str) -> list[Path]:
    """Return the private files that `git add .` would stage.

    Without the option --no-index, a tracked file never counts as ignored.
    """
    if not shutil.which("git"):
        return []
    by_folder, exposed = defaultdict(list), []
    for file in _list_private_files(sources):
        by_folder[file.parent].append(os.fsencode(f"./{file.name}"))
    for folder, names in by_folder.items():
        command = ["git", "check-ignore", *options, "--stdin", "-z"]
        done = subprocess.run(command, cwd=folder, input=b"\0".join(names), capture_output=True)
        # A status above 1 means that this is no Git tree.
        taken = set(names) - set(done.stdout.split(b"\0")) if done.returncode <= 1 else ()
        exposed += [folder / os.fsdecode(name) for name in taken]
    return exposed
