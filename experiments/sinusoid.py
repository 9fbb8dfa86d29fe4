"""MAML's sinusoid (Finn, Abbeel and Levine 2017): squared error on new waves after ten steps."""

import numpy as np
from options import parser

import fewbayes
from fewbayes.methods import MAML

SHOTS, QUERIES = 5, 100


def wave(rng: np.random.Generator, rows: int = SHOTS + 10) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-5, 5, (rows, 1))
    return x, rng.uniform(0.1, 5) * np.sin(x[:, 0] - rng.uniform(0, np.pi))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=10_000, help="training steps")
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    steps, count = (5, 5) if args.quick else (args.steps, 600)
    rng = np.random.default_rng(1)
    tasks = [wave(rng, SHOTS + QUERIES) for _ in range(count)]
    method = MAML(
        hidden=(40, 40),
        inner_steps=5,
        prediction_steps=10,
        inner_lr=0.01,
        learning_rate=3e-3,
        calibrate=False,
    )
    prior = fewbayes.fit(wave, method=method, steps=steps, tasks_per_step=25, shots=SHOTS, seed=args.seed)
    errors = [
        np.mean((prior.adapt((x[:SHOTS], y[:SHOTS])).predict(x[SHOTS:]).mean - y[SHOTS:]) ** 2)
        for x, y in tasks
    ]
    margin = 1.96 * np.std(errors) / np.sqrt(count)
    print(f"{SHOTS}-shot MSE after 10 steps, on {count} waves: {np.mean(errors):.3f} ± {margin:.3f}")


if __name__ == "__main__":
    main()
