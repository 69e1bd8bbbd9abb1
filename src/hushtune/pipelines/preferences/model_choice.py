"""What `embed.model: auto` stands for: the best reader that suits this machine."""

from hushtune.base import machine
from hushtune.base.files import Json
from hushtune.models import gpus
from hushtune.pipelines.preferences.settings import AUTO, QUICK_MODEL, Settings

_GB = 1e9
# By the least GPU memory. The model that is tuned has to fit beside the reader.
_ON_A_GPU = (
    (70 * _GB, "Skywork/Skywork-Reward-V2-Qwen3-8B"),
    (40 * _GB, "Skywork/Skywork-Reward-V2-Qwen3-4B"),
    (15 * _GB, "Skywork/Skywork-Reward-V2-Qwen3-1.7B"),
    (4 * _GB, "Skywork/Skywork-Reward-V2-Qwen3-0.6B"),
)
# By the fewest cores and the least memory. The larger does five times the work for a token.
_ON_A_CPU = (
    (16, 24 * _GB, "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
    (1, 6 * _GB, "HuggingFaceTB/SmolLM2-360M-Instruct"),
)


def choose_values(settings: Settings) -> Json:
    """Return the model for `embed.model` if that is `auto`. The bundled sample gets the quick one."""
    if settings.embed.model != AUTO:
        return {}
    return {"embed.model": QUICK_MODEL if settings.data.name.startswith("sample-") else choose_for_machine()}


def choose_for_machine() -> str:
    """Return the name of the largest reader that this machine has the memory and the cores for."""
    gpu_memory, cores, memory = gpus.measure_memory(), machine.count_cores(), machine.measure_memory()
    suitable = [name for least, name in _ON_A_GPU if gpu_memory >= least]
    suitable += [name for fewest, least, name in _ON_A_CPU if cores >= fewest and memory >= least]
    return next(iter(suitable), QUICK_MODEL)
