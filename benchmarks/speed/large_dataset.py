"""Peak memory with a Dataset that makes its items on demand, and that would take 6.3 GB as one array."""

import sys

import torch

import fewbayes
from benchmarks.helpers.measuring import cost_of
from benchmarks.helpers.options import parser

ITEMS, CLASSES, SHAPE = 128_000, 200, (3, 64, 64)


class Pictures(torch.utils.data.Dataset):
    """Each class has a brightness of its own in each channel."""

    def __init__(self, count: int) -> None:
        self.count, self.colours = (
            count,
            torch.rand(CLASSES, 3, 1, 1, generator=torch.Generator().manual_seed(0)),
        )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, place: int) -> tuple[torch.Tensor, int]:
        return (self.colours[place % CLASSES] + place / self.count / 10).expand(
            SHAPE
        ).clone(), place % CLASSES


def work(count: int) -> None:
    method = fewbayes.methods.Prototypes(hidden=(4, 4, 4, 4), memory_mb=64)
    prior = fewbayes.fit(Pictures(count), method=method, steps=20, tasks_per_step=4, shots=1)
    assert len(prior.adapt(Pictures(5)).predict(Pictures(count)).label) == count


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--items", type=int, help="fit and predict once, in this process")
    if items := options.parse_args().items:
        return work(items)
    for count in (ITEMS // 16, ITEMS):
        cost = cost_of([sys.executable, "-m", __spec__.name, "--items", count])
        size = count * 4 * torch.Size(SHAPE).numel() / 1e9
        print(f"{count:7,} items, {size:.1f} GB: peak {cost.megabytes:.0f} MB, {cost.cpu_seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
