"""Exploration with a learnt prior: 2-D navigation to a hidden goal.

The agent starts at the origin, and the goal is uniform in [−0.5, 0.5]². A step moves at most 0.1 along each
axis, and its reward is minus the distance left. An episode ends after 100 steps, or within 0.01 of the goal
on both axes. At each step the agent picks a point, of a coarse grid or a fine one about itself, and moves
towards it: by Thompson sampling, the highest point of a reward function drawn from its posterior. The prior
learns from 300 other goals, each with the rewards at 30 random points.
Regret is the return lost against walking straight to the goal.
With sparse rewards, any distance above 0.3 counts as 0.3, so that the goal must first be searched for.
"""

from functools import partial

import numpy as np

import fewbayes
from experiments.helpers.explorers import REFERENCE, Agent, regrets
from experiments.helpers.intervals import against
from experiments.helpers.workers import one_thread_each, parallel_parser

STRIDE, NEAR = 0.1, 0.01
GRID = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 11)] * 2), 2).reshape(-1, 2)
# How far away the reward stops falling, and the stated prior that goes with that.
SETTINGS = {
    "dense": (np.inf, {"usual": -0.52, "length_scale": 0.7, "signal": 0.3, "noise": 0.01}),
    "sparse": (0.3, {"usual": -0.28, "length_scale": 0.25, "signal": 0.06, "noise": 0.01}),
}


def reward_at(points: np.ndarray, goal: np.ndarray, sight: float) -> np.ndarray:
    return -np.minimum(np.linalg.norm(points - goal, axis=-1), sight)


def logged_goal(rng: np.random.Generator, sight: float) -> tuple[np.ndarray, np.ndarray]:
    points = rng.uniform(-0.5, 0.5, (30, 2))
    return points, reward_at(points, rng.uniform(-0.5, 0.5, 2), sight)


def episode_return(
    agent: Agent | None, goal: np.ndarray, sight: float, steps: int, rng: np.random.Generator
) -> float:
    """The sum of an episode's rewards. With no agent, the walk heads for the goal itself."""
    position, total = np.zeros(2), 0.0
    for _ in range(steps):
        places = np.vstack([GRID, (position + GRID / 8).clip(-0.5, 0.5)])
        heading = goal if agent is None else places[agent.pick(places, rng)]
        position = position + (heading - position).clip(-STRIDE, STRIDE)
        reward = float(reward_at(position, goal, sight))
        total += reward
        if np.abs(position - goal).max() < NEAR:
            break
        if agent is not None:
            agent.see(position, reward)
    return total


def play(agent: Agent, seed: int, sight: float, steps: int) -> float:
    rng = np.random.default_rng([1, seed])
    goal = rng.uniform(-0.5, 0.5, 2)
    return episode_return(None, goal, sight, steps, rng) - episode_return(agent, goal, sight, steps, rng)


def main() -> None:
    options = parallel_parser(__doc__)
    options.add_argument("--tasks", type=int, default=40, help="goals to play")
    options.add_argument("--rewards", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    args = options.parse_args()
    steps, tasks = (3, 2) if args.quick else (100, args.tasks)
    for name in args.rewards:
        (sight, stated), rng = SETTINGS[name], np.random.default_rng(0)
        prior = fewbayes.fit(
            [logged_goal(rng, sight) for _ in range(10 if args.quick else 300)],
            steps=2 if args.quick else None,
            shots=2 if args.quick else None,
        )
        found = regrets(
            partial(play, sight=sight, steps=steps), prior, stated, range(tasks), one_thread_each(args)
        )
        print(f"\nRegret with {name} rewards, {tasks} goals\n{against(found, REFERENCE, 2)}")


if __name__ == "__main__":
    main()
