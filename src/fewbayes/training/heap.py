"""Keeping a training step's memory for the next step."""

import torch
from torch import Tensor

BLOCK = 120 * 2**10  # bytes; glibc may place a block of 128 KiB or more outside its heap
BLOCKS_TRIED = 256  # the first fill holes, and the rest leave room for the backward pass
CALLS_THAT_TRY = 4  # the heap grows during the first few steps


class HeapPin:
    """Holds one untouched block high in the heap, for as long as it lives itself.

    glibc returns the free top of its heap to the system after each step, and the next step faults it all in
    again, which can take a third of its time. Nothing below a live block is returned.
    """

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        self._calls = 0

    def at_peak(self) -> None:
        """Call while a step holds most of its memory."""
        self._calls += 1
        if self._calls <= CALLS_THAT_TRY:
            blocks = [torch.empty(BLOCK, dtype=torch.uint8, device="cpu") for _ in range(BLOCKS_TRIED)]
            self._held = [max(self._held + blocks, key=Tensor.data_ptr)]
