"""Exploration with a learnt prior, on a family of contextual bandits.

A task is a customer, who is made one of five offers on each of 200 visits. A visit's context is a point in
[−1, 1]². The reward is the sum of how the offer suits that context, which is the same for all customers,
this customer's liking for the offer, N(0, 1), and noise, N(0, 0.5²). The prior learns from 300 other
customers, who were each made 30 random offers. Regret is the expected reward lost against the best offers.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.explorers import EPSILON, Greedy, StatedThompson, Thompson
from experiments.helpers.intervals import against
from experiments.helpers.workers import one_thread_each, parallel_parser

OFFERS, NOISE = 5, 0.5
ANGLES = 2 * np.pi * np.arange(OFFERS) / OFFERS
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
STATED = {"length_scale": 2.0, "signal": 1.2, "noise": NOISE}
REFERENCE = "Thompson, learnt prior"


def rows_of(contexts: np.ndarray, offers: np.ndarray) -> np.ndarray:
    return np.hstack([contexts, np.eye(OFFERS)[offers]])


def expected_rewards(rows: np.ndarray, liking: np.ndarray) -> np.ndarray:
    contexts, offers = rows[:, :2], rows[:, 2:]
    return np.sin(2 * (contexts * (offers @ DIRECTIONS)).sum(1)) + offers @ liking


def logged_customer(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows = rows_of(rng.uniform(-1, 1, (30, 2)), rng.integers(OFFERS, size=30))
    return rows, rng.normal(expected_rewards(rows, rng.normal(size=OFFERS)), NOISE)


def play(agent: Greedy, seed: int, visits: int) -> float:
    world, own = np.random.default_rng([1, seed]), np.random.default_rng([2, seed])
    liking, regret = world.normal(size=OFFERS), 0.0
    for _ in range(visits):
        options = rows_of(np.tile(world.uniform(-1, 1, 2), (OFFERS, 1)), np.arange(OFFERS))
        expected, picked = expected_rewards(options, liking), agent.pick(options, own)
        agent.see(options[[picked]], world.normal(expected[[picked]], NOISE))
        regret += expected.max() - expected[picked]
    return regret


def regrets(seed: int, model: Path, visits: int) -> dict[str, float]:
    """Every agent plays the same customer from the start."""
    posterior = fewbayes.load(model).adapt()
    agents = {
        REFERENCE: Thompson(posterior),
        "greedy, learnt prior": Greedy(posterior),
        "ε-greedy, learnt prior": Greedy(posterior, EPSILON),
        "Thompson, stated prior": StatedThompson(**STATED),
    }
    return {name: play(agent, seed, visits) for name, agent in agents.items()}


def main() -> None:
    options = parallel_parser(__doc__)
    options.add_argument("--tasks", type=int, default=40, help="customers to play")
    args = options.parse_args()
    rng = np.random.default_rng(0)
    prior = fewbayes.fit(
        [logged_customer(rng) for _ in range(20 if args.quick else 300)],
        steps=2 if args.quick else None,
        shots=2 if args.quick else None,
    )
    visits, tasks = (5, 2) if args.quick else (200, args.tasks)
    with TemporaryDirectory() as folder, one_thread_each(args) as workers:
        prior.save(model := Path(folder, "prior.fewbayes"))
        found = pd.DataFrame(workers.map(partial(regrets, model=model, visits=visits), range(tasks)))
    print(f"Regret over {visits} visits, {tasks} tasks\n{against(found, REFERENCE, 1)}")


if __name__ == "__main__":
    main()
