"""What the coordinator holds of a stage. Under a budget it is the stage's release."""

from dataclasses import dataclass, field
from typing import Self

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array

Groups = dict[str, list[str]]
"""For each site, the sites whose updates it takes. A group includes the site itself."""


@dataclass
class GlobalState:
    """Each site's model as the coordinator knows it, and what happened in each round so far."""

    models: dict[str, Arrays]
    """By site, the parts that the coordinator holds, and the site's last views of the probes."""
    states: dict[str, str] = field(default_factory=dict)
    """By site, the name of the state on that site's machine that belongs to its model."""
    rounds: list[Json] = field(default_factory=list)
    """For each round, the groups, the traffic, and the sites that were left out."""

    def to_arrays(self) -> Arrays:
        """Return the arrays under which the state is stored."""
        parts = {
            f"{site}/{part}": values for site, model in self.models.items() for part, values in model.items()
        }
        return parts | {"facts": json_to_array({"states": self.states, "rounds": self.rounds})}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild the state from its stored arrays."""
        models: dict[str, Arrays] = {}
        for name in sorted(arrays.keys() - {"facts"}):
            site, _, part = name.partition("/")
            models.setdefault(site, {})[part] = arrays[name]
        return cls(models, **array_to_json(arrays["facts"]))
