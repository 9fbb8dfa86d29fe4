"""Splitting each step's tasks between the processes of a torchrun job."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from fewbayes.core.errors import InputError, reason_of
from fewbayes.core.feedback import note
from fewbayes.training.run import Run


def choose_device(device: str | torch.device) -> str:
    """Check a device. "auto", and under a launcher "cuda", mean this process's own GPU."""
    name = str(device)
    if name.partition(":")[0] == "mps":
        raise InputError("The device 'mps' has no float64, which fewbayes needs; use device='cpu'.")
    is_auto = name == "auto"
    if torch.cuda.is_available() and (is_auto or (name == "cuda" and "LOCAL_RANK" in os.environ)):
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % max(torch.cuda.device_count(), 1)}"
    elif is_auto:
        return "cpu"
    try:
        _try_out(name)
    except Exception as error:  # Each backend fails in its own way.
        if not is_auto:
            raise InputError(f"The device {device!r} is not available here; use 'auto' or 'cpu'.") from error
        reason = reason_of(error)
        note(f"The GPU cannot be used ({reason}), so the CPU is. To skip this check, pass device='cpu'.")
        return "cpu"
    return name


def _try_out(device: str) -> None:
    """A GPU that is listed may be full, or too old for this build of PyTorch. Only running it shows that."""
    (torch.zeros(1, device=device) + 1).item()


def join_team(device: str) -> bool:
    """Join the process group, if a launcher started one. Returns whether there is one."""
    if not dist.is_available():
        return False
    if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # NCCL connects only when it is first used, so it does no harm where `Team` then avoids it.
        with_nccl = device.startswith("cuda") and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
        atexit.register(_leave_team)
    return dist.is_initialized()


def _message_device(device: str) -> str:
    """This process's GPU where NCCL can work, which takes a GPU for each process. Otherwise the CPU."""
    backends = dist.get_backend_config()
    if not (device.startswith("cuda") and "nccl" in backends):
        return "cpu"
    if "gloo" not in backends:  # the user's own group
        return device
    own = torch.tensor(list(str(torch.cuda.get_device_properties(device).uuid).encode()))
    dist.all_gather(everyones := [torch.empty_like(own) for _ in range(dist.get_world_size())], own)
    return device if len(torch.stack(everyones).unique(dim=0)) == len(everyones) else "cpu"


def _leave_team() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Team:
    """This process's place among those that train one model."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"  # of messages

    @classmethod
    def of(cls, run: Run) -> "Team":
        return (
            cls(dist.get_rank(), dist.get_world_size(), _message_device(run.device)) if run.shared else cls()
        )

    def share(self, tasks: int) -> range:
        """The task slots that fall to this process."""
        return range(tasks * self.rank // self.size, tasks * (self.rank + 1) // self.size)

    def add_up(self, loss: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """Sum the gradients over processes, in place and in one message. Returns the summed loss."""
        if self.size == 1:
            return loss
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        # An unused weight must stay without a gradient, or Adam's momentum would move it.
        used = parts[0].new_tensor([w.grad is not None for w in weights])
        message = torch.cat([loss.reshape(1).to(used), used, *(part.flatten() for part in parts)])
        message = self._summed(message)
        total, used, *sums = message.split([1, len(weights), *(part.numel() for part in parts)])
        for weight, gradient, count in zip(weights, sums, used.tolist(), strict=True):
            weight.grad = torch.empty_like(weight).copy_(gradient.view(weight.shape)) if count else None
        return total[0]

    def agree(self, value: Tensor) -> Tensor:
        """The first process's `value`, so that rounding cannot make processes stop apart."""
        if self.size == 1:
            return value
        dist.broadcast(message := value.to(self.device), src=0)
        return message.to(value.device)

    def any(self, flag: bool) -> bool:
        """Whether `flag` is true in any process. One that stopped alone would leave the others waiting."""
        return flag if self.size == 1 else bool(self._summed(torch.tensor(int(flag))))

    def _summed(self, values: Tensor) -> Tensor:
        dist.all_reduce(message := values.to(self.device))
        return message.to(values.device)
