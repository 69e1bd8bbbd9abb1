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
from hushtune.readers.layouts.replies import REPLIES, build_exchanges, read_replies
from hushtune.readers.sources import Source

if TYPE_CHECKING:
    from hushtune.models.conversation import Conversation

FACTS = "hushtune.json"
"""In an exported reward, what the workspace's settings said of it."""

_ROWS_AT_ONCE = 1024


class _Facts(BaseModel, strict=True):
    embedder: str = Field(min_length=1)
    cluster: NonNegativeInt | Literal["all"] | None
    seed: NonNegativeInt


class _AdapterConfig(BaseModel):
    base_model_name_or_path: str
    revision: str | None


def load_reward(folder: str | os.PathLike[str], cluster: int | None = None) -> Callable[..., list[float]]:
    """The released reward of a workspace or an export, as `reward(prompts, completions, **kwargs)`.

    Each prompt and completion is a text or a list of chat messages. Higher is better, and only the scores for
    one prompt can be compared. By default it is the taste that `pairs.cluster` selects.
    """
    taste = _taste_in(Path(folder).resolve(), cluster)

    def hushtune_reward(prompts: Sequence[Any], completions: Sequence[Any], **kwargs: Any) -> list[float]:
        if isinstance(prompts, str) or isinstance(completions, str) or len(prompts) != len(completions):
            raise BadInput("A reward takes a list of prompts, and a list with one completion for each.")
        try:
            texts = build_exchanges(prompts, completions)
        except BadRow as error:
            raise BadInput(f"The reward cannot read its input: {error}.") from None
        return taste.scores(*zip(*texts, strict=True)).tolist() if texts else []

    return hushtune_reward


def rank_replies(source: Source, folder: Path, cluster: int | None) -> Iterator[Json]:
    """Each row with its replies, best first, and their `scores`. A fault shows before any row does."""
    taste, rows = _taste_in(folder.resolve(), cluster), iter(read_replies(source))
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        scores = iter(
            taste.scores(*zip(*(texts for row in some for texts in row.exchanges), strict=True)).tolist()
        )
        for row in some:
            scored = sorted(((next(scores), reply) for reply in row.replies), key=lambda pair: -pair[0])
            yield row.others | {REPLIES: [reply for _, reply in scored], "scores": [s for s, _ in scored]}


def start_conversation(workspace: Workspace, max_tokens: int) -> "Conversation":
    require_preference_settings(workspace, "chat")
    base, adapter = locate_tuned_model(workspace)
    hub.check_room_for_reply(str(base), workspace.root, "--max-tokens", max_tokens)
    from hushtune.models.conversation import Conversation

    return Conversation(base, adapter, max_tokens)


def locate_tuned_model(workspace: Workspace) -> tuple[Path, Path]:
    """The folders of the base model, at the revision that was tuned, and of the adapter."""
    if not (config := workspace.root / "out/model/adapter_config.json").exists():
        raise BadInput("out/ has no model. To get it: dvc pull, or hushtune run --until align")
    try:
        trained_on = _AdapterConfig.model_validate_json(config.read_bytes())
    except ValidationError:
        raise BadInput(f"{config} is damaged. To mend it: dvc pull, or hushtune run --until align") from None
    return hub.fetch(trained_on.base_model_name_or_path, workspace.root, trained_on.revision), config.parent


def require_preference_settings(workspace: Workspace, command: str) -> Settings:
    if not isinstance(workspace.settings, Settings):
        raise BadInput(
            f"{command} is for preference pairs. The {workspace.pipeline.name} pipeline has its results in "
            f"{workspace.results}/."
        )
    return workspace.settings


def collect_reward_facts(settings: Settings) -> Json:
    return {"embedder": settings.embed.model, "cluster": settings.pairs.cluster, "seed": settings.seed}


def _taste_in(folder: Path, cluster: int | None) -> ClusterReward:
    if (folder / "params.yaml").exists() and not (folder / FACTS).exists():
        facts = _Facts(
            **collect_reward_facts(require_preference_settings(Workspace.load(folder), "A reward"))
        )
        rewards = Rewards.in_folder(folder / "out")
    else:
        facts = _read_facts(folder)
        rewards = Rewards.in_folder(folder)
    slot = (
        find_cluster_index(rewards, facts.cluster)
        if cluster is None
        else find_cluster_index(rewards, cluster, "The cluster")
    )
    return ClusterReward(rewards, slot, facts.seed, facts.embedder, folder)


def _read_facts(export: Path) -> _Facts:
    path = export / FACTS
    document = read_document(path) if path.is_file() else {}
    # A site's model from the federate pipeline has a file of this name too, and no releases.
    if "embedder" not in document and not (export / "releases").is_dir():
        raise BadInput(f"{export} is no workspace, and is not from: hushtune export DIR --format reward")
    try:
        return _Facts.model_validate(document)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise BadInput(
            f"{path} is missing or damaged: it has no valid {key}. Export the reward again."
        ) from None
