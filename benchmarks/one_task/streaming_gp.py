"""`streaming-gp` over 100,000 points in 200 batches: cost per batch, and error beside the batch sparse GP.

shuffled  two columns; every batch comes from the whole square
ordered   one column, as in a time series; every batch lies beyond the one before

The batch process is written out here, apart from the package. It has as many inducing points and the same
kernel, and optimises Titsias's bound on all rows at once.
"""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import fewbayes
from benchmarks.helpers.options import parser
from fewbayes.methods import StreamingGP

INDUCING, NOISE, TEST_ROWS = 64, 0.2, 10_000


def shuffled(rng, rows):
    x = rng.uniform(-2, 2, (rows, 2))
    return x, np.sin(3 * x[:, 0]) * np.cos(x[:, 1]) + 0.5 * np.tanh(2 * x[:, 0] * x[:, 1])


def ordered(rng, rows):
    x = np.sort(rng.uniform(0, 10, rows))
    return x[:, None], np.sin(2 * x) + 0.5 * np.cos(0.5 * x**2) + 0.1 * x


STREAMS = {"shuffled": shuffled, "ordered": ordered}


def streamed(x, y, batches):
    """The last posterior, and each batch's CPU seconds, saved bytes and the process's peak memory so far."""
    posterior, costs, method = None, [], StreamingGP(inducing=INDUCING, kernel="rbf")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "stream.fewbayes"
        for batch in zip(np.array_split(x, batches), np.array_split(y, batches), strict=True):
            start = time.process_time()
            posterior = posterior.update(batch) if posterior else fewbayes.adapt(batch, method=method)
            seconds = time.process_time() - start
            posterior.save(file)
            costs.append((seconds, file.stat().st_size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    return posterior, np.array(costs)


def batch_sparse_means(x, y, test, steps):
    x, y, test = map(torch.from_numpy, (x, y, test))
    low, high, columns = x.amin(0), x.amax(0), x.shape[1]
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, round(INDUCING ** (1 / columns)))] * columns)
    inducing = (low + (high - low) * grid.view(-1, columns)).requires_grad_()
    logs = torch.tensor([0.5] * columns + [1, 0.1], dtype=x.dtype).log().requires_grad_()
    eye = torch.eye(len(inducing), dtype=x.dtype)

    def whitened(rows):
        def kernel(others):
            a, b = inducing / logs[:-2].exp(), others / logs[:-2].exp()
            exponent = torch.addmm(logs[-2] - b.square().sum(1) / 2, a, b.T) - a.square().sum(1)[:, None] / 2
            return exponent.clamp(min=-100).exp()

        root = torch.linalg.cholesky(kernel(inducing) + 1e-8 * logs[-2].exp() * eye)
        return torch.linalg.solve_triangular(root, kernel(rows), upper=False)

    def solved():
        features, noise = whitened(x), logs[-1].exp()
        gain, shift = features @ features.T / noise, features @ y / noise
        weights = torch.linalg.solve(eye + gain, shift)
        misfit = (y @ y + len(y) * logs[-2].exp()) / noise - gain.trace() - shift @ weights
        return weights, (len(y) * logs[-1] + misfit + torch.logdet(eye + gain)) / (2 * len(y))

    def closure():
        optimiser.zero_grad()
        loss = solved()[1]
        loss.backward()
        return loss.detach()

    optimiser = torch.optim.LBFGS([inducing, logs], max_iter=steps, line_search_fn="strong_wolfe")
    optimiser.step(closure)
    with torch.no_grad():
        return (solved()[0] @ whitened(test)).numpy()


def main():
    options = parser(__doc__)
    options.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    options.add_argument("--costs-only", action="store_true", help="leave out the batch process")
    options.add_argument("--quick", action="store_true", help="a few seconds' run that checks the script")
    args = options.parse_args()
    rows, batches, steps = (2000, 10, 3) if args.quick else (100_000, 200, 50)
    finished = []
    for name in args.streams:
        rng = np.random.default_rng(0)
        (x, function), (test, truth) = STREAMS[name](rng, rows), STREAMS[name](rng, TEST_ROWS)
        y, targets = (each + NOISE * rng.normal(size=len(each)) for each in (function, truth))
        posterior, costs = streamed(x, y, batches)
        tenths = [part.mean(0) for part in np.array_split(costs, 10)]
        print(
            f"{name}: CPU ms a batch, by tenth of the stream:", *(f"{1000 * each[0]:.0f}" for each in tenths)
        )
        ratios = "time {:.2f}, file {:.2f}, peak memory {:.2f}".format(*tenths[-1] / tenths[1])
        print(f"{name}: last tenth over second: {ratios}; the file has {costs[-1, 1] / 1000:.0f} kB")
        finished.append((name, x, y, test, truth, targets, posterior.predict(test).mean))
    # Only now, as the batch process would hide any growth in the peak memory.
    for name, x, y, test, truth, targets, means in finished:
        by_process = {"streaming": means} | (
            {} if args.costs_only else {"batch": batch_sparse_means(x, y, test, steps)}
        )
        for process, mean in by_process.items():
            error, to_function = (np.sqrt(np.mean((mean - each) ** 2)) for each in (targets, truth))
            print(f"{name}, {process}: test RMSE {error:.4f}; to the noise-free function {to_function:.4f}")


if __name__ == "__main__":
    main()
