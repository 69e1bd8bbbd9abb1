"""Using what a run has made: the reward, and the tuned model. None of it needs the vault."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, Rewards, find_cluster_index
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.replies import build_exchanges, read_replies
from hushtune.readers.sources import Source

if TYPE_CHECKING:
    from hushtune.models.conversation import Conversation

FACTS = "hushtune.json"
"""In an exported reward, what the workspace's settings said of it."""

_ROWS_AT_ONCE = 1024


class _Facts(BaseModel, strict=True):
    """The settings that an exported reward carries in its `hushtune.json`."""

    embedder: str = Field(min_length=1)
    encoder: str | None = None
    cluster: NonNegativeInt | Literal["all"] | None
    seed: NonNegativeInt


class _AdapterConfig(BaseModel):
    """The fields of an adapter's configuration that name its base model."""

    base_model_name_or_path: str
    revision: str | None


def load_reward(folder: str | os.PathLike[str], cluster: int | None = None) -> Callable[..., list[float]]:
    """Load a released reward as a function that scores replies, such as TRL's `reward_funcs` takes.

    It needs no vault and spends no budget.

    Args:
        folder: A workspace that has run as far as the reward stage, or a folder that
            `hushtune export DIR --format reward` wrote.
        cluster: The number of the cluster whose reward to use. None takes what `pairs.cluster` selects.

    Returns:
        A function `reward(prompts, completions, **kwargs)` that gives a score for each completion. Each
        prompt and completion is a text or a list of chat messages. Higher is better, and only the scores
        for one prompt can be compared. It can be pickled: a copy loads its models when first called.

    Raises:
        BadInput: If the folder holds no reward or a damaged one, or no such cluster was released.
    """
    return _RewardFunction(_load_cluster_reward(Path(folder).resolve(), cluster))


class _RewardFunction:
    """A released reward in the shape of TRL's reward functions. Unlike a closure, it can be pickled."""

    def __init__(self, reward: ClusterReward) -> None:
        """Keep the reward, under the name by which TRL logs it."""
        self._reward = reward
        self.__name__ = "hushtune_reward"

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **kwargs: Any) -> list[float]:
        """Return the reward of each completion to its prompt. Other arguments are ignored."""
        if isinstance(prompts, str) or isinstance(completions, str) or len(prompts) != len(completions):
            raise BadInput("A reward takes a list of prompts, and a list with one completion for each.")
        try:
            texts = build_exchanges(prompts, completions)
        except BadRow as error:
            raise BadInput(f"The reward cannot read its input: {error}.") from None
        return self._reward.score(*zip(*texts, strict=True)).tolist() if texts else []


def rank_replies(source: Source, folder: Path, cluster: int | None) -> Iterator[Json]:
    """Yield each row of a file with its replies sorted by the released reward, best first, and `scores`.

    A fault anywhere in the file is raised before the first row is yielded.
    """
    reward, rows = _load_cluster_reward(folder.resolve(), cluster), iter(read_replies(source))
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        prompts, replies = zip(*(texts for row in some for texts in row.exchanges), strict=True)
        scores = iter(reward.score(prompts, replies).tolist())
        for row in some:
            yield row.sort_by(list(islice(scores, len(row.replies))))


def start_conversation(workspace: Workspace, max_tokens: int) -> "Conversation":
    """Load the workspace's tuned model and its base, for `hushtune chat`."""
    require_preference_settings(workspace, "chat")
    base, adapter = locate_tuned_model(workspace)
    hub.check_room_for_reply(str(base), workspace.root, "--max-tokens", max_tokens)
    from hushtune.models.conversation import Conversation

    return Conversation(base, adapter, max_tokens)


def locate_tuned_model(workspace: Workspace) -> tuple[Path, Path]:
    """Return the folders of the base model, fetched at the revision that was tuned, and of the adapter."""
    config = workspace.root / "out/model/adapter_config.json"
    if not config.exists():
        raise BadInput("out/ has no model. To get it: dvc pull, or hushtune run --until align")
    try:
        trained_on = _AdapterConfig.model_validate_json(config.read_bytes())
    except ValidationError:
        raise BadInput(f"{config} is damaged. To mend it: dvc pull, or hushtune run --until align") from None
    return hub.fetch(trained_on.base_model_name_or_path, workspace.root, trained_on.revision), config.parent


def require_preference_settings(workspace: Workspace, command: str) -> Settings:
    """Return the workspace's settings. If it is another pipeline's, raise `BadInput` naming `command`."""
    if not isinstance(workspace.settings, Settings):
        raise BadInput(
            f"{command} is for preference pairs. The {workspace.pipeline.name} pipeline has its results in "
            f"{workspace.results}/."
        )
    return workspace.settings


def collect_reward_facts(settings: Settings) -> Json:
    """Return the settings that scoring needs besides the releases: the models, cluster and seed."""
    models = {"embedder": settings.embed.model, "encoder": settings.embed.encoder}
    return models | {"cluster": settings.pairs.cluster, "seed": settings.seed}


def _load_cluster_reward(folder: Path, cluster: int | None) -> ClusterReward:
    """Load one cluster's reward from a workspace or an export. None takes that of `pairs.cluster`."""
    if (folder / "params.yaml").exists() and not (folder / FACTS).exists():
        workspace = Workspace.load(folder)
        require_preference_settings(workspace, "A reward")
        rewards = Rewards.from_folder(folder / "out")
        if workspace.chosen_values:
            # What `auto` means depends on the data set, and a run may have named another with --set.
            data_set = read_document(folder / "out/releases/reward.json")["data_set"]["name"]
            workspace = Workspace.load(folder, {"data.name": data_set})
        facts = _Facts(**collect_reward_facts(require_preference_settings(workspace, "A reward")))
    else:
        facts = _read_facts(folder)
        rewards = Rewards.from_folder(folder)
    if cluster is None:
        index = find_cluster_index(rewards, facts.cluster)
    else:
        index = find_cluster_index(rewards, cluster, "The cluster")
    names = {"embed.model": facts.embedder, "embed.encoder": facts.encoder}
    return ClusterReward(rewards, index, facts.seed, names, folder)


def _read_facts(export: Path) -> _Facts:
    """Read and validate an exported reward's `hushtune.json`."""
    path = export / FACTS
    document = read_document(path) if path.is_file() else {}
    # A site's model from the federate pipeline has a file of this name too, and no releases.
    if "embedder" not in document and not (export / "releases").is_dir():
        raise BadInput(
            f"{export} is no workspace, and is not an exported reward. "
            "To export one: hushtune export DIR --format reward"
        )
    try:
        return _Facts.model_validate(document)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise BadInput(
            f"{path} is missing or damaged: it has no valid {key}. Export the reward again."
        ) from None
