"""What the user asked of one call to `fit` or `adapt`, beyond the method's own settings."""

from dataclasses import dataclass, replace
from pathlib import Path

from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.training.history import History


@dataclass(frozen=True)
class Run:
    """The options of one call. None leaves a choice to the method."""

    seed: int = 0
    steps: int | None = None
    tasks_per_step: int | None = None
    shots: tuple[int, int] | None = None  # fewest and most
    queries: int | None = None
    device: str = "cpu"
    compile: bool = False
    checkpoint: Path | None = None
    fingerprint: str = ""  # of the data and settings; a checkpoint with another is refused
    shared: bool = False  # whether the processes of a torchrun job split each step between them
    history: History | None = None  # receives the record of each step
    permissions: int = UNRESTRICTED  # the most that a file made from its data may have

    def restricted_to(self, permissions: int) -> "Run":
        return replace(self, permissions=self.permissions & permissions)
