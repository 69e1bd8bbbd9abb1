"""Where a stage stands at the coordinator: a model for each site, and what happened in each round."""

from dataclasses import dataclass, field
from typing import Self

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import json_array, json_in


@dataclass
class GlobalState:
    models: dict[str, Arrays]
    """By site, the parts that the coordinator holds, and the site's last views of the probes."""
    states: dict[str, str] = field(default_factory=dict)
    """By site, the name of the state that belongs to its model."""
    rounds: list[Json] = field(default_factory=list)

    def arrays(self) -> Arrays:
        parts = {f"{site}/{part}": v for site, model in self.models.items() for part, v in model.items()}
        return parts | {"facts": json_array({"states": self.states, "rounds": self.rounds})}

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        models: dict[str, Arrays] = {}
        for name in sorted(arrays.keys() - {"facts"}):
            site, _, part = name.partition("/")
            models.setdefault(site, {})[part] = arrays[name]
        return cls(models, **json_in(arrays["facts"]))
