"""Timed checkpoints of a Hugging Face trainer, which a kill at any moment cannot spoil."""

from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from hushtune.base.progress import start_checkpoint_timer

_COMPLETE = "complete"


def find_last_checkpoint(folder: Path) -> str | None:
    """Return the path of the latest checkpoint in the folder that was saved completely, or None."""
    complete = [marker.parent for marker in folder.glob(f"checkpoint-*/{_COMPLETE}")]
    return str(max(complete, key=lambda path: int(path.name.rpartition("-")[2]))) if complete else None


class CheckpointCallback(TrainerCallback):
    """Makes a trainer save a checkpoint at intervals of time, and marks each one when it is complete."""

    def __init__(self, accelerator: Any) -> None:
        """Start the timer for the first checkpoint. `accelerator` is the trainer's."""
        self._accelerator, self._is_due = accelerator, start_checkpoint_timer()

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        """Ask the trainer to save a checkpoint if one is due, or if this was the last step."""
        # All processes have to agree, and their clocks do not.
        (due,) = broadcast_object_list([self._is_due()])
        control.should_save = due or state.global_step >= state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        """Mark the checkpoint as complete, once every process has written its part."""
        self._accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / _COMPLETE).touch()
