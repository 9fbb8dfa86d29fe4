"""Saving a run's progress, so that it resumes and ends as an unbroken run would."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, is_first_process
from fewbayes.core.tensor_file import prefixed, read_tensor_file, under, write_tensor_file
from fewbayes.training.processes import Team
from fewbayes.training.run import Run
from fewbayes.training.stopping import BestSoFar

SECONDS_BETWEEN_SAVES = 5.0  # trades the time spent writing against the work that a crash loses
Stateful = Callable[[], dict[str, Tensor]]  # gives live tensors, which resuming copies into


def read_checkpoint(path: Path, run: Run) -> tuple[int, dict[str, Tensor]]:
    """The steps taken, and the state after them. The run gets back its history."""
    header, tensors = read_tensor_file(path, "checkpoint")
    if header.get("fingerprint") != run.fingerprint:
        raise InputError(
            f"The checkpoint {path} was made from other data or settings. "
            "Repeat the original command, or name another checkpoint file to start afresh."
        )
    if run.history:
        run.history.load(under("history", tensors))
    inform(f"Resuming from step {header['step']:,} of {path}.")
    return header["step"], tensors


def write_checkpoint(run: Run, step: int, tensors: dict[str, Tensor]) -> None:
    if run.checkpoint and is_first_process():
        tensors = tensors | prefixed("history", run.history.columns() if run.history else {})
        header = {"fingerprint": run.fingerprint, "step": step}
        write_tensor_file(run.checkpoint, "checkpoint", header, tensors, run.permissions)


class Checkpoint:
    """Saves and restores a training loop. It does nothing if the run has no checkpoint file."""

    def __init__(self, run: Run, model: nn.Module, best: BestSoFar, others: Mapping[str, Stateful]) -> None:
        self._path = run.checkpoint
        self._run, self._model, self._best, self._others = run, model, best, others
        self._saved_at = time.monotonic()

    def resume(self) -> int:
        """Load what was saved, if anything, and return the number of steps already taken."""
        if self._path is None:
            return 0
        step = self._load(self._path) if self._path.exists() else 0
        first = int(Team.of(self._run).agree(torch.tensor(step)))
        if first != step:
            raise InputError(f"The processes see different files at {self._path}; use a folder they share.")
        return step

    def _load(self, path: Path) -> int:
        step, tensors = read_checkpoint(path, self._run)
        tensors = {name: tensor.to(self._run.device) for name, tensor in tensors.items()}
        self._model.load_state_dict(under("model", tensors))
        self._best.load(under("best", tensors))
        for name, live in self._live().items():
            live.copy_(tensors[name])
        return step

    def _live(self) -> dict[str, Tensor]:
        parts = (prefixed(name, state()) for name, state in self._others.items())
        return {name: tensor for part in parts for name, tensor in part.items()}

    def save_if_due(self, step: int) -> None:
        if self._path and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save(step)

    def save(self, step: int) -> None:
        if self._path is None or not is_first_process():
            return
        tensors = prefixed("model", self._model.state_dict()) | prefixed("best", self._best.state())
        write_checkpoint(self._run, step, tensors | self._live())
        self._saved_at = time.monotonic()
