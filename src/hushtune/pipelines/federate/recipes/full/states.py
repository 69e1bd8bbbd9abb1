"""What a site keeps between rounds: its own parts of the model, and its optimiser's moments.

Each state has a random name, which goes out in the reply and comes back in the next request. So a site goes
on from the very round that the coordinator took, even if it was killed, repeated a round or was left out.
"""

import re
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import random_id, remove, write_durably
from hushtune.base.formats import encode_arrays, read_arrays

STATE_NAME = re.compile(r"[0-9]{5}-[0-9a-f]{32}")
"""The round's number, and a random id."""


class StateStore:
    """A folder with a site's states after its latest rounds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, name: str | None) -> Arrays | None:
        """Return the state with this name, or None if it is lost. No name gives the empty first state.

        Raises:
            Refused: If the name is not a state's.
        """
        if name is None:
            return {}
        _require_state_name(name)
        try:
            return read_arrays(self._folder / name)
        except (BadInput, OSError):
            return None

    def save(self, number: int, state: Arrays, after: str | None) -> str:
        """Store round `number`'s state and return its name, deleting those older than the state `after`.

        The coordinator has stored the round that gave `after`, so no older state is asked for again.

        Raises:
            Refused: If `number` is not a round's number, or `after` is not a state's name.
        """
        name = f"{number:05}-{random_id()}"
        _require_state_name(name)
        if after is not None:
            _require_state_name(after)
        write_durably(self._folder / name, encode_arrays(state), mode=0o600)
        for path in self._folder.iterdir():
            if after and STATE_NAME.fullmatch(path.name) and path.name[:5] < after[:5]:
                remove(path)
        return name


def _require_state_name(name: object) -> None:
    """Raise `Refused` unless `name` has the form of a state's name, and so stays inside the folder."""
    if not (isinstance(name, str) and STATE_NAME.fullmatch(name)):
        raise Refused("A state's name must be a round's number of five digits, and a random id.")
