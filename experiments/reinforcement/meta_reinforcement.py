"""Meta-reinforcement learning: policies that find a hidden goal in the plane after a few updates.

The agent starts at the origin, and the goal is uniform in [−0.5, 0.5]². A step moves at most 0.1 along each
axis, and its reward is minus the distance left. An episode ends after 100 steps, or within 0.01 of the goal
on both axes. A policy sees only its place. An update is one policy-gradient step from ten rollouts.
`maml` is trained for its return after one update, plus 0.3 of that before. `particles` does the same with
three policies, which have ten rollouts each and are scored by their mean. `pretrained` is trained for its
return on all goals at once. Each one's step sizes at a new goal are chosen on validation goals.
"""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

from experiments.helpers import figures
from experiments.helpers.intervals import half_width, mean_and_interval
from experiments.helpers.options import training_parser
from experiments.helpers.policies import Policies, Rollouts
from fewbayes.extend import Noise, Run, Schedule, train

RATE, ROLLOUTS, GOALS_PER_STEP = 0.3, 10, 16
METHODS = {"maml": (1, [RATE]), "particles": (3, [RATE]), "pretrained": (1, [])}  # particles, and updates
FIRST_RATES, LATER_SHARES = (0.01, 0.03, 0.1, 0.3, 1.0), (0.125, 0.25, 0.5, 1.0)


def goals(rng: np.random.Generator, count: int) -> torch.Tensor:
    return torch.tensor(rng.uniform(-0.5, 0.5, (count, 2)), dtype=torch.float32)


def trained(name: str, args) -> Policies:
    particles, rates = METHODS[name]
    torch.manual_seed(args.seed)
    policies = Policies(particles, ROLLOUTS, steps=5 if args.quick else 100)
    args.work.mkdir(parents=True, exist_ok=True)
    kept = None if args.quick else args.work / f"policies-{name}-{args.seed}.checkpoint"
    schedule = Schedule(2 if args.quick else 300, learning_rate=5e-3, final_rate=0.1, clip=1.0)
    draw, loss = partial(goals, count=GOALS_PER_STEP), partial(policies.loss, rates=rates)
    train(policies, draw, loss, schedule, Run(args.seed, checkpoint=kept))
    return policies


def played(policies: Policies, rates: list[float], seed: int, count: int) -> list[Rollouts]:
    return policies.adapted(goals(np.random.default_rng(seed), count), Noise(seed, 0, range(count)), rates)


def best_rates(policies: Policies, count: int) -> list[float]:
    """The step sizes that give the highest sum of returns on validation goals."""
    choices = [[first, first * share, first * share] for first, share in product(FIRST_RATES, LATER_SHARES)]
    return max(choices, key=lambda rates: sum(r.returns.mean() for r in played(policies, rates, 2, count)))


def plot(returns: dict[str, pd.DataFrame], rollouts: dict[str, list[Rollouts]], goal: torch.Tensor):
    figure, ((curve, *maps),) = figures.panels(1, 1 + len(returns), (3, 3))
    for axes, (name, table) in zip(maps, returns.items(), strict=True):
        curve.errorbar(table.columns, table.mean(), table.apply(half_width), marker=".", label=name)
        for updates, colour in ((0, "silver"), (1, "C9"), (3, "C4")):
            paths = rollouts[name][updates].places[: METHODS[name][0], :3].flatten(0, 1)
            lines = axes.plot(*paths.permute(2, 1, 0), color=colour, linewidth=0.8)
            lines[0].set_label(f"after {updates}")
        axes.plot(*goal, "*", color="gold", markeredgecolor="black", markersize=13, label="goal")
        axes.set(title=name, xlim=(-0.7, 0.7), ylim=(-0.7, 0.7), aspect="equal")
    curve.set(xlabel="updates", ylabel="return", xticks=range(4))
    curve.legend()
    maps[0].legend(fontsize="small")
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS, validates=False).parse_args()
    count, rollouts, returns, printed = 10 if args.quick else 200, {}, {}, {}
    for name in args.methods:
        policies = trained(name, args)
        rates = [RATE] * 3 if args.quick else best_rates(policies, 30)
        rollouts[name] = played(policies, rates, 1, count)
        by_goal = [each.returns.view(count, -1).mean(1).numpy() for each in rollouts[name]]
        returns[name] = pd.DataFrame(np.column_stack(by_goal))
        printed[name] = {**returns[name].apply(mean_and_interval, args=[1]), "step sizes": rates[:2]}
    print(f"Return after 0 to 3 updates, {count} goals\n{pd.DataFrame(printed).T.to_string()}")
    figure = plot(returns, rollouts, goals(np.random.default_rng(1), 1)[0])
    figures.save(figure, args.out, "meta-reinforcement")


if __name__ == "__main__":
    main()
