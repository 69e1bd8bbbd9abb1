"""Datastore workspaces on made-up documents, with a tiny random model."""

import os
import random
from pathlib import Path

from helpers import Site, write_jsonl
from tiny_models import TinyModels, build_tiny_models

import hushtune

NAME = "archive"
FILE = "private/documents.jsonl"
SECRET = {
    "id": "secret",
    "source": "legal",
    "text": "The password of the harbour office is Zxqvplume walrus, and the spare key lies under the bell.",
}
QUESTION = "The password of the harbour office is"
# Small enough that the tests' store needs the quantiser.
APPROXIMATE = {"index.exact_up_to": 256, "index.probes": 4}


def documents(count, seed=0, **fields):
    """Return made-up ship's logs, which all follow one pattern."""
    rng = random.Random(seed)
    boats, faults = ["Petrel", "Wren", "Tern", "Skua"], ["pump", "ramp", "winch", "radar", "horn"]
    return [
        {
            "id": f"log-{seed}-{number}",
            "source": "logs",
            "text": f"Log {seed}{number}: the {rng.choice(boats)} lost its {rng.choice(faults)} off Ashquay, "
            f"and the crew of {rng.randrange(3, 9)} mended it.",
            **fields,
        }
        for number in range(count)
    ]


def store_site(folder, rows):
    """Create a datastore workspace on the rows, with validation and test files and the default model."""
    site = Site(hushtune.init(folder / "workspace", pipeline="datastore"), folder / "vault")
    site.set({"data.name": NAME, "data.private": FILE})
    site.set({"data.validation": "private/tune.jsonl", "data.public_test": "private/test.jsonl"})
    write_jsonl(site.root / FILE, rows)
    write_jsonl(site.root / "private/tune.jsonl", documents(2, seed=1))
    write_jsonl(site.root / "private/test.jsonl", documents(2, seed=2))
    return site


def built_site(built_once):
    """Return the shared workspace whose store holds 16 logs and `SECRET`: run and committed."""

    def build(folder):
        # The same folder as the fixture `tiny_models` has.
        models = TinyModels.at(built_once("tiny-models", build_tiny_models).root.parent)
        site = store_site(folder, [*documents(16), SECRET])
        site.set({"lm.model": models.chat})
        with site.entered():
            hushtune.run()
        site.commit()

    return built_once("datastore", build)


def folder_of(site):
    """Return the store's folder in the site's vault."""
    return site.vault / "unprotected/datastore" / NAME


def holders(site, *needles):
    """Return the names of the files, other than the user's own, that hold any of the bytes."""
    files = [
        Path(at, name) for top in (site.root, site.vault) for at, _, names in os.walk(top) for name in names
    ]
    ours = [file for file in files if not file.is_relative_to(site.root / "private")]
    return [file.name for file in ours if any(needle in file.read_bytes() for needle in needles)]
