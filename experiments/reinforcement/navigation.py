"""Exploration with sparse rewards: how many episodes it takes to find a goal on a half circle.

Rewards are only noise beyond 0.3 of the goal. Before each episode, an agent takes a reward function, which
is its posterior's mean (greedy) or a draw (Thompson). It walks straight to the place where that function
gives the best return, and stays. A unit of distance costs 0, 1 or 2, which all agents know. A blind trip
to the half circle earns about 1.4 on average, and one to a known goal 11.

learnt  `alpaca`, fitted to 1,000 other goals, each with the rewards at 200 random places
stated  a Gaussian process, whose settings were chosen on validation goals
exact   the true posterior, which no agent could know

Each seed has its own prior and its own goals, and all agents play the same goals. A search that has not
ended in 20 episodes counts as 20. Needs `gymnasium`.
"""

import argparse
from dataclasses import dataclass, field, replace
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.patches import Circle
from scipy.special import softmax

import fewbayes
from experiments.helpers import figures
from experiments.helpers.explorers import EPSILON, Greedy, StatedThompson, Thompson
from experiments.helpers.half_circle import EDGE, NOISE, SIGHT, STEPS, STRIDE, HalfCircle, goal_at, nearness
from experiments.helpers.intervals import against
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import ALPaCA

COSTS = (0, 1, 2)
REFERENCE = "Thompson, learnt prior"
SHOWN = (REFERENCE, "greedy, learnt prior", "Thompson, stated prior")
STATED = {"kernel": "rbf", "length_scale": 0.4, "signal": 0.5, "noise": NOISE}
PLACES = np.array([place for place in product(np.arange(-12, 13) / 10, repeat=2) if np.hypot(*place) <= 1.2])
DISTANCES = np.hypot(*PLACES.T)
GOALS = goal_at((np.arange(200) + 0.5) * np.pi / 200)


@dataclass(frozen=True)
class Exact:
    """The posterior over a fine grid of goals, with the three calls that agents make."""

    log_weights: np.ndarray = field(default_factory=lambda: np.zeros(len(GOALS)))

    def update(self, examples: tuple[np.ndarray, np.ndarray]) -> "Exact":
        errors = nearness(examples[0], GOALS[:, None]) - examples[1]
        return replace(self, log_weights=self.log_weights - np.square(errors / NOISE).sum(1) / 2)

    def predict(self, rows: np.ndarray) -> SimpleNamespace:
        return SimpleNamespace(mean=softmax(self.log_weights) @ nearness(rows, GOALS[:, None]))

    def draw(self, rows: np.ndarray, n: int, seed: int) -> np.ndarray:
        return nearness(rows, np.random.default_rng(seed).choice(GOALS, (n, 1), p=softmax(self.log_weights)))


def logged_goal(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    world, places, rewards = HalfCircle(), rng.uniform(-EDGE, EDGE, (rows, 2)), []
    world.reset(seed=int(rng.integers(2**62)))
    for place in places:
        world.reset(options={"start": place})
        rewards.append(world.step(np.zeros(2))[1])
    return places, np.array(rewards)


def episode(world: HalfCircle, agent: Greedy, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """The path, and whether it came within sight of the goal."""
    steps_there = STEPS + 1 - np.maximum(DISTANCES / STRIDE, 1)
    heading = PLACES[agent.pick(PLACES, rng, lambda rewards: steps_there * rewards - world.cost * DISTANCES)]
    (position, _), path, rewards, found, is_over = world.reset(), [], [], False, False
    while not is_over:
        action = (heading - position) / max(np.hypot(*(heading - position)), STRIDE)
        position, reward, _, is_over, info = world.step(action)
        path.append(position)
        rewards.append(reward + info["paid"])
        found |= info["is_success"]
    # Each place counts once. A learnt model's misfit there is the same each time, and would not average out.
    first_visits = np.unique(np.round(path, 6), axis=0, return_index=True)[1]
    agent.see(np.array(path)[first_visits], np.array(rewards)[first_visits])
    return np.array(path), found


class Search(NamedTuple):
    goal: np.ndarray
    paths: list[np.ndarray]
    found: bool


def search(agent: Greedy, cost: float, goal_seed: int, episodes: int) -> Search:
    world, rng, paths, found = HalfCircle(cost), np.random.default_rng([goal_seed, 1]), [], False
    world.reset(seed=goal_seed)
    while len(paths) < episodes and not found:
        path, found = episode(world, agent, rng)
        paths.append(path)
    return Search(world.goal, paths, found)


def agents(learnt: fewbayes.Posterior) -> dict[str, Greedy]:
    return {
        REFERENCE: Thompson(learnt),
        "greedy, learnt prior": Greedy(learnt),
        "ε-greedy, learnt prior": Greedy(learnt, EPSILON),
        "Thompson, stated prior": StatedThompson(**STATED),
        "random places": Greedy(Exact(), 1),
        "Thompson, exact prior": Thompson(Exact()),
        "greedy, exact prior": Greedy(Exact()),
    }


def learnt_prior(args: argparse.Namespace, seed: int) -> fewbayes.Prior:
    rng, (goals, rows) = np.random.default_rng([0, seed]), (10, 20) if args.quick else (1000, 200)
    logs = [logged_goal(rng, rows) for _ in range(goals)]
    settings = {
        "method": ALPaCA(heads=24, rank=2, calibrate=False),
        "shots": (0, rows // 2),
        "queries": rows // 2,
        "steps": 2000,
    }
    return Shelf(args).fit("half-circle", logs, seed=seed, **settings).model


def draw_search(axes, name: str, example: Search) -> None:
    axes.plot(*GOALS.T, ":", color="grey")
    axes.add_patch(Circle(example.goal, SIGHT, color="gold", alpha=0.5))
    for number, path in enumerate(example.paths, 1):
        axes.plot(*np.vstack([[0, 0], path]).T, ".-", color="C0", linewidth=1, markevery=[-1])
        if np.hypot(*path[-1]) > SIGHT:
            axes.annotate(number, 1.1 * path[-1], ha="center", va="center", fontsize=8)
    outcome = f"found in episode {len(example.paths)}" if example.found else "not found"
    axes.set(xlim=(-1.45, 1.45), ylim=(-1.45, 1.45), aspect="equal", title=f"{name}:\n{outcome}")


def draw(results: pd.DataFrame, examples: dict[str, Search], episodes: int):
    figure, (curves, paths) = figures.panels(2, len(COSTS), (3.8, 3.3))
    counts = np.arange(episodes + 1)
    for axes, (cost, own) in zip(curves, results.groupby("cost"), strict=True):
        for name, each in own.groupby("agent", sort=False):
            shares = [100 * (each["found"] & (each["episodes"] <= count)).mean() for count in counts]
            axes.plot(counts, shares, "--" if "exact" in name else "-", label=name)
        axes.set(title=f"A unit of distance costs {cost}", xlabel="episodes", ylabel="goals found, %")
        axes.set(xticks=counts[::5], ylim=(-3, 103))
    figure.legend(*curves[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    for axes, name in zip(paths, SHOWN, strict=True):
        draw_search(axes, name, examples[name])
        axes.set_xlabel(f"the first goal, at a cost of {COSTS[-1]}")
    return figure


def main() -> None:
    options = training_parser(__doc__)
    options.add_argument("--seeds", type=int, default=3, help="priors to train, counting from --seed")
    options.add_argument("--goals", type=int, default=50, help="for each seed")
    args = options.parse_args()
    seeds, goals, episodes = (1, 2, 5) if args.quick else (args.seeds, args.goals, 20)
    rows, examples = [], {}
    for seed in range(args.seed, args.seed + seeds):
        learnt = learnt_prior(args, seed).adapt()
        goal_seeds = np.random.default_rng([task_seed(args), seed]).integers(2**31, size=goals).tolist()
        for cost, goal in product(COSTS, goal_seeds):
            for name, agent in agents(learnt).items():
                done = search(agent, cost, goal, episodes)
                examples.setdefault(cost, {}).setdefault(name, done)
                rows.append((seed, goal, cost, name, len(done.paths), done.found))
    results = pd.DataFrame(rows, columns=["seed", "goal", "cost", "agent", "episodes", "found"])
    for cost, own in results.groupby("cost"):
        table = own.pivot_table("episodes", ["seed", "goal"], "agent", sort=False)
        print(f"\nEpisodes to find {len(table)} goals, at a cost of {cost}\n{against(table, REFERENCE, 1)}")
        for seed, means in table.groupby("seed").mean().iterrows():
            print(f"seed {seed}:", *means.round(1))
    figures.save(draw(results, examples[COSTS[-1]], episodes), args.out, "navigation")


if __name__ == "__main__":
    main()
