"""What pyproject.toml asks of a user's environment."""

import tomllib

from helpers import ROOT
from packaging.requirements import Requirement


def declared_requirements():
    """Lists the package's requirements and its extras', without the developers' tools."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = list(project["dependencies"])
    for extra, needed in project["optional-dependencies"].items():
        if extra not in ("all", "dev"):
            lines += needed
    return [Requirement(line) for line in lines]
