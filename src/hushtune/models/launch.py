"""Running a tuning job: in this process, or in one process for each device, through `accelerate launch`."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from hushtune.base import context, machine
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import Json
from hushtune.base.processes import find_free_port, start_child
from hushtune.base.progress import progress_bar
from hushtune.models import gpus

Losses = list[Json]
PhaseName = Literal["sft", "dpo", "anchor"]


@dataclass(frozen=True)
class TuningJob:
    """All that one run of training needs. It holds JSON values only, so it can go to other processes."""

    folder: str
    """The base model's files."""
    base_model: str
    """The base model's name, which the saved adapter records together with `revision`."""
    revision: str
    start: str | None
    """The adapter to go on from."""
    adapter: str
    """The folder in which to save the result."""
    checkpoints: str
    pairs: list[Json]
    """Or the anchors, in that phase."""
    options: Json
    """The arguments of `Tuner`, with the batch size of all devices together."""
    phase: PhaseName
    epochs: int
    learning_rate: float
    beta: float


def tune(tuning: TuningJob) -> Losses:
    """Train a LoRA adapter on as many devices as `compute.devices` asks for, and save it.

    Args:
        tuning: The model, the pairs, the hyperparameters and where to save.

    Returns:
        The `step` and `loss` of each step.

    Raises:
        BadInput: There are too few GPUs, or the loss stopped being finite.
        HushtuneError: A process that was started for the tuning failed.
    """
    import torch

    from hushtune.models.device import best_device, prepare_memory

    devices, device = context.get_current().devices, best_device()
    visible = torch.cuda.device_count() if device.type == "cuda" else 0
    if 0 < visible < devices:
        raise BadInput(f"compute.devices is {devices}, and torch sees only {visible} of them.")
    # Anchoring is too short to be worth starting processes for.
    if tuning.phase == "anchor" or (devices == 1 and visible <= 1):
        return _tune_in_process(tuning, 1)
    prepare_memory()
    if devices > 1:
        return _tune_in_subprocess(
            tuning, [*_build_launch_command(devices), "--module"], _build_child_environment(devices)
        )
    # TRL refuses a process that sees several GPUs.
    return _tune_in_subprocess(
        tuning, [sys.executable, "-m"], {**os.environ, **gpus.single_gpu_environment(device.index or 0)}
    )


def _tune_in_process(tuning: TuningJob, devices: int) -> Losses:
    """Train in this process, as one of `devices`, and return the losses. The first saves the adapter."""
    from hushtune.models.tuning import Phase, Tuner

    options = tuning.options | {"batch_size": tuning.options["batch_size"] // devices}
    tuner = Tuner(Path(tuning.folder), **options, start=Path(tuning.start) if tuning.start else None)
    phase, name = Phase(tuning.epochs, tuning.learning_rate, Path(tuning.checkpoints)), tuning.phase
    if name == "sft":
        losses = tuner.train_sft(tuning.pairs, phase)
    elif name == "anchor":
        losses = tuner.train_anchors(tuning.pairs, phase)
    else:
        losses = tuner.train_dpo(tuning.pairs, phase, tuning.beta)
    if not all(math.isfinite(step["loss"]) for step in losses):
        raise BadInput(f"The {name.upper()} loss stopped being finite. Lower align.{name}_learning_rate.")
    if _get_local_rank() == 0:
        tuner.save(Path(tuning.adapter), tuning.base_model, tuning.revision)
    tuner.free_memory()
    return losses


def _tune_in_subprocess(tuning: TuningJob, launcher: list[str], env: dict[str, str]) -> Losses:
    """Train in child processes that `launcher` starts, and return the losses that they report."""
    with tempfile.TemporaryDirectory() as scratch:
        job_file = Path(scratch) / "job.json"
        job_file.write_text(json.dumps(asdict(tuning)))
        with start_child(
            [*launcher, __name__, str(job_file)],
            env=env,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            result = _follow_progress(process.stdout, tuning)
            status = process.wait()
    if "error" in result:
        raise BadInput(result["error"])
    if status or "losses" not in result:
        raise HushtuneError(
            "Tuning failed in its own process, as its output above says. Checkpoints are kept."
        )
    return list(result["losses"])


def _build_launch_command(devices: int) -> list[str]:
    """Return the `accelerate launch` command that starts one process for each device.

    --multi_gpu does so also when the devices are CPUs.
    """
    options = {"num_processes": devices, "num_machines": 1, "mixed_precision": "no", "dynamo_backend": "no"}
    flags = [
        f"--{name}={value}" for name, value in (options | {"main_process_port": find_free_port()}).items()
    ]
    return [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--main_process_ip=127.0.0.1",
        *flags,
    ]


def _build_child_environment(devices: int) -> dict[str, str]:
    """Return this process's environment, with its CPU threads shared out among so many processes."""
    threads = int(os.environ.get("OMP_NUM_THREADS") or machine.count_cores())
    return {**os.environ, "OMP_NUM_THREADS": str(max(1, threads // devices))}


_MESSAGE_PREFIX = "hushtune "


def _follow_progress(lines: Any, tuning: TuningJob) -> Json:
    """Advance a progress bar from a child's standard output, and return its result or error message."""
    result: Json = {}
    steps = math.ceil(len(tuning.pairs) / tuning.options["batch_size"]) * tuning.epochs
    with progress_bar(tuning.phase.upper(), steps) as advance:
        done = 0
        for message in (
            json.loads(line.removeprefix(_MESSAGE_PREFIX))
            for line in lines
            if line.startswith(_MESSAGE_PREFIX)
        ):
            if "done" in message:
                advance(message["done"] - done)
                done = message["done"]
            else:
                result = message
    return result


def _get_local_rank() -> int:
    """Return this process's number among the tuning processes. It is 0 if there is only one."""
    return int(os.environ.get("LOCAL_RANK", 0))


def _run_worker(job: Json, report: Callable[[Json], None]) -> None:
    """Run a tuning job in a child process, and pass its progress and its result or error to `report`."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(_get_local_rank())
    try:
        with context.activate(context.Context(on_progress=lambda label, done, total: report({"done": done}))):
            report({"losses": _tune_in_process(TuningJob(**job), int(os.environ.get("WORLD_SIZE", 1)))})
    except BadInput as error:
        report({"error": str(error)})
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def _report_to_parent(message: Json) -> None:
    """Print a message for the parent process to read, if this is the first of the tuning processes."""
    if _get_local_rank() == 0:
        print(f"\n{_MESSAGE_PREFIX}{json.dumps(message)}", flush=True)


if __name__ == "__main__":
    _run_worker(json.loads(Path(sys.argv[1]).read_text()), _report_to_parent)
