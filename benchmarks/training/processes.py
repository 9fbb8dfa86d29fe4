"""How much faster two one-thread processes train MAML's convolutional network than one does."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np

import fewbayes
from benchmarks.helpers.options import parser

STEPS, ROUNDS = 8, 2


def time_steps() -> None:
    """Print the seconds that one step takes: 32 tasks, 5-way 1-shot, one inner step, 28x28 pixels."""
    rng = np.random.default_rng(0)
    pool = rng.random((400, 1, 28, 28), dtype=np.float32), np.arange(400) // 10
    method = fewbayes.methods.MAML(inner_steps=1, inner_lr=0.4, calibrate=False)

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        fewbayes.fit(
            pool, method=method, steps=steps, tasks_per_step=32, ways=5, shots=1, queries=1, device="cpu"
        )
        return time.perf_counter() - start

    seconds(2)
    each = (seconds(STEPS + 1) - seconds(1)) / STEPS
    if os.environ["RANK"] == "0":
        print(each)


def with_processes(count: int) -> float:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(count)]
    launcher += ["--master-addr", "127.0.0.1"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return float(subprocess.check_output([*launcher, "-m", __spec__.name], env=one_thread))


def main() -> None:
    parser(__doc__).parse_args()
    rounds = [(with_processes(1), with_processes(2)) for _ in range(ROUNDS)]
    one, two = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"one process {1e3 * one:.0f} ms a step, two {1e3 * two:.0f} ms: {one / two:.2f} times as fast")


if __name__ == "__main__":
    time_steps() if "RANK" in os.environ else main()
