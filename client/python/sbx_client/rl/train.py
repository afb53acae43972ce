# mypy: disable-error-code="import-not-found", allow-subclassing-any
"""sbx-rl train: starts a run, or goes on from its last checkpoint."""

import contextlib
import json
import os
import shutil
from dataclasses import asdict
from typing import Any

from transformers import PrinterCallback, TrainerCallback

from . import curves, models
from .config import Config
from .run_folder import RunFolder
from .tasks import Task
from .trainer import SandboxTrainer


class Progress(TrainerCallback):
    """Keeps the curves, prints a line for each update, and marks whole checkpoints."""

    def __init__(self, run: RunFolder, accelerator: Any) -> None:
        self._run = run
        self._accelerator = accelerator
        self.points = {step: self._point(step) for step in range(1, run.saved_steps() + 1)}

    def _point(self, step: int) -> curves.Point:
        lines = [line for path in self._run.episode_files(step) for line in path.read_bytes().splitlines()]
        return curves.summarise([json.loads(line) for line in lines])

    def on_step_end(self, settings: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            point = self.points[state.global_step] = self._point(state.global_step)
            curves.write(self._run.path, self.points)
            shown = [f"{key} {value:.3g}" for key in ("reward", "turns", "masked") if (value := point[key]) is not None]
            print(f"update {state.global_step} of {state.max_steps}: {', '.join(shown)}", flush=True)

    def on_save(self, settings: Any, state: Any, control: Any, **_: Any) -> None:
        self._accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            self._run.seal(state.global_step)


def train(config: Config, task: Task, run: RunFolder, socket: str | None) -> None:
    first = os.environ.get("RANK", "0") == "0"
    with run.claim(asdict(config) | {"task": task.digest}) if first else contextlib.nullcontext():
        _train(SandboxTrainer(config, task, run, socket), run, first)


def _train(trainer: SandboxTrainer, run: RunFolder, first: bool) -> None:
    trainer.accelerator.wait_for_everyone()
    checkpoint = run.checkpoint()
    if run.saved_steps() >= trainer.args.max_steps and run.model.exists():
        print(f"{run.path} has had its {run.saved_steps()} updates; raise trainer.max_steps to go on")
        return
    if checkpoint and first:
        print(f"going on from {checkpoint}", flush=True)

    progress = Progress(run, trainer.accelerator)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(progress)
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    if first:
        shutil.rmtree(run.model, ignore_errors=True)
        models.save(trainer.accelerator.unwrap_model(trainer.model), trainer.stage.chat, run.model)
        masked, played = (sum(point[key] or 0 for point in progress.points.values()) for key in ("masked", "episodes"))
        print(f"{masked} of {played} episodes were masked; the model is in {run.model}")
