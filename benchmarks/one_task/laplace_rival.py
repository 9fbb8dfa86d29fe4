"""`Laplace(trained=True)` against laplace-torch on the same networks: agreement, and time as a ratio.

For numbers, the latent variances are compared. For classes, it is the probit probabilities, which
depend on the logits' variances. Each time covers the curvature and the predictions. It is the best of
three runs, or of as many as start within six seconds.

    pip install laplace-torch==0.5.1
"""

import time
import warnings
from functools import partial

import numpy as np
import torch
from laplace import Laplace as RivalLaplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fewbayes
from benchmarks.helpers.options import parser
from fewbayes.methods import Laplace

PRIOR_PRECISION, NOISE, QUERIES = 2.0, 0.5, 100
RIVAL_SETTINGS = {
    "last-layer": ("last_layer", "full"),
    "diagonal": ("all", "diag"),
    "kronecker": ("all", "kron"),
}


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 100), nn.Tanh(), nn.Linear(100, 100), nn.Tanh(), nn.Linear(100, outputs)
    )


def convolutional() -> nn.Module:
    layers = [nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 3 * 3, 5))


# The network, the shape of a row, the number of classes and the number of rows.
CASES = {
    "8-100-100-1": (partial(perceptron, 8, 1), (8,), 0, 2000),
    "64-100-100-10": (partial(perceptron, 64, 10), (64,), 10, 500),
    "convolutional": (convolutional, (1, 16, 16), 5, 500),
}


def ours(
    module: nn.Module, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor, structure: str
) -> np.ndarray:
    settings = {"prior_precision": PRIOR_PRECISION, "noise": NOISE, "structure": structure}
    method = Laplace(network=module, trained=True, probit=True, **settings)
    prediction = fewbayes.adapt((x, y), method=method, device="cpu").predict(queries)
    return prediction.epistemic if y.is_floating_point() else prediction.probs


def rival(
    module: nn.Module, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor, structure: str
) -> np.ndarray:
    numeric = y.is_floating_point()
    posterior = RivalLaplace(
        module,
        "regression" if numeric else "classification",
        *RIVAL_SETTINGS[structure],
        prior_precision=PRIOR_PRECISION,
        sigma_noise=NOISE if numeric else 1.0,
    )
    # Whole batches are indexed at once, so that the rival is not charged for collating rows.
    batches = list(torch.arange(len(x)).split(250))
    loader = DataLoader(TensorDataset(x, y[:, None] if numeric else y), batch_size=None, sampler=batches)
    posterior.fit(loader)
    predicted = posterior(queries, pred_type="glm", link_approx="probit")
    return (predicted[1].flatten() if numeric else predicted).detach().numpy()


def best_of(repeats: int, job) -> tuple[float, np.ndarray]:
    seconds = []
    while len(seconds) < repeats and sum(seconds) < 6:
        started = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--structures", nargs="+", choices=RIVAL_SETTINGS, default=list(RIVAL_SETTINGS))
    args = options.parse_args()
    warnings.filterwarnings("ignore", module="laplace|curvlinops")
    print(
        f"{'network':15}{'structure':12}{'ours s':>8}{'rival s':>9}{'ratio':>7}  largest relative difference"
    )
    for name, (build, shape, classes, rows) in CASES.items():
        torch.manual_seed(0)
        module, x, queries = build(), torch.randn(rows, *shape), torch.randn(QUERIES, *shape)
        y = torch.randint(classes, (rows,)) if classes else torch.randn(rows)
        for structure in args.structures:
            (own_time, own), (other_time, other) = (
                best_of(args.repeats, partial(each, module, x, y, queries, structure))
                for each in (ours, rival)
            )
            times = f"{own_time:8.3f}{other_time:9.3f}{own_time / other_time:7.2f}"
            print(f"{name:15}{structure:12}{times}  {np.abs(own / other - 1).max():.1e}", flush=True)


if __name__ == "__main__":
    main()
