"""Gaussian mixed models as rivals: a trend that tasks share, plus a random function for each task.

The trend's coefficients have a ridge prior and are integrated out. The variances maximise the marginal
likelihood, so this is restricted maximum likelihood with shrinkage.
"""

from typing import Literal

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import SplineTransformer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.helpers.quantiles import normal_quantiles
from benchmarks.tables.accuracy.features import indicators, numbers, targets
from benchmarks.tables.accuracy.situations import Predictor
from benchmarks.tables.accuracy.tables import Table

Effects = Literal["intercepts", "slopes", "process"]
MOST_ROWS_OF_A_TASK = 60  # A fit uses a random sample of a longer task, to save time.
FEWEST_VALUES_FOR_A_CURVE = 5
ITERATIONS = 25


def trend_basis(train: pd.DataFrame, table: Table, curved: bool) -> tuple[Tensor, Tensor]:
    """The trend's basis at every row, and the group of each column. A group has one ridge."""
    x = numbers(train, table)
    groups = [np.ones((len(x), 1)), x.to_numpy(), indicators(train, table)]
    rich = x.loc[:, x.loc[train.index].nunique() >= FEWEST_VALUES_FOR_A_CURVE]
    if curved and len(rich.columns):
        groups.append(SplineTransformer(n_knots=6).fit(rich.loc[train.index]).transform(rich))
    if curved and table.calendar:  # Tasks on one calendar share what happens on each date.
        groups.append(pd.get_dummies(table.rows[table.time]).to_numpy(float))
    sizes = torch.tensor([each.shape[1] for each in groups])
    return torch.tensor(np.hstack(groups)), torch.repeat_interleave(sizes)


def task_covariance(effects: Effects, x: Tensor, logs: Tensor) -> Tensor:
    """Of a task's labels, from the columns `x` (..., rows, columns) that vary within tasks.

    `logs` holds the logarithms of the deviations of the noise, the intercept and the process, and then
    of a weight for each column. The process has a Matérn 3/2 kernel.
    """
    noise, intercept, process = (2 * logs[:3]).exp()
    weighted = x * logs[3:].exp()
    covariance = (intercept + noise * torch.eye(x.shape[-2], dtype=x.dtype)).expand(*x.shape[:-1], -1)
    if effects == "slopes":
        return covariance + weighted @ weighted.mT
    if effects == "process":
        distance = torch.cdist(weighted, weighted, compute_mode="donot_use_mm_for_euclid_dist")
        return covariance + process * (1 + distance) * (-distance).exp()
    return covariance


def mixed_model(effects: Effects, train: pd.DataFrame, table: Table) -> Predictor:
    """The trend is linear where tasks differ only by their intercepts, and has splines otherwise."""
    basis, group = trend_basis(train, table, curved=effects != "intercepts")
    x, task = numbers(train, table), train.iloc[:, 0]
    varying = torch.tensor(x.loc[:, x.loc[train.index].groupby(task).nunique().max() > 1].to_numpy(float))
    centre, scale = targets(train).mean(), targets(train).std()
    y = torch.zeros(len(basis), dtype=torch.float64)
    y[train.index.tolist()] = torch.tensor((targets(train) - centre) / scale)

    # Tasks are padded to one length, with rows of unit variance that hold nothing.
    sample = train.sample(frac=1, random_state=0).groupby(task).head(MOST_ROWS_OF_A_TASK)
    places = [torch.tensor(rows.tolist()) for rows in sample.groupby(task).groups.values()]
    places = pad_sequence(places, batch_first=True, padding_value=-1)
    real = places >= 0
    padded = torch.cat([basis, y[:, None]], 1)[places] * real[..., None]
    logs = torch.full((3 + varying.shape[1],), -1.0, dtype=torch.float64, requires_grad=True)
    log_ridges = torch.zeros(int(group.max()) + 1, dtype=torch.float64, requires_grad=True)

    def solved() -> tuple[Tensor, Tensor, Tensor]:
        """The coefficients' posterior mean and precision, and minus twice the log posterior."""
        covariance = task_covariance(effects, varying[places], logs.clamp(-7, 3))
        root = torch.linalg.cholesky(
            covariance.where(real[..., None] & real[:, None], torch.eye(real.shape[1]))
        )
        white = torch.linalg.solve_triangular(root, padded, upper=False).flatten(0, 1)
        products, log_precisions = white.T @ white, log_ridges.clamp(-5, 12)[group]
        precision = products[:-1, :-1] + log_precisions.exp().diag()
        mean = torch.linalg.solve(precision, products[:-1, -1])
        log_det = 2 * root.diagonal(0, 1, 2).log().sum() + precision.logdet() - log_precisions.sum()
        # A weak prior on the logarithms keeps a fit on five tasks from collapsing.
        penalty = ((logs + 1).square().sum() + log_ridges.square().sum() / 4) / 4
        return mean, precision, products[-1, -1] - mean @ products[:-1, -1] + log_det + penalty

    def closure() -> Tensor:
        optimiser.zero_grad()
        (loss := solved()[2] / real.sum()).backward()
        return loss.detach()

    optimiser = torch.optim.LBFGS(
        [logs, log_ridges], max_iter=ITERATIONS, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )
    optimiser.step(closure)
    with torch.no_grad():
        coefficients, precision, _ = solved()
    fitted_logs, trend = logs.detach().clamp(-7, 3), (basis @ coefficients).numpy()
    trend_root = (basis @ torch.linalg.cholesky(precision).inverse().T).numpy()

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        n, at = len(labelled), np.r_[labelled.index, rows.index]
        joint = task_covariance(effects, varying[at], fitted_logs).numpy() + trend_root[at] @ trend_root[at].T
        gain = np.linalg.solve(joint[:n, :n], joint[:n, n:])
        mean = trend[at[n:]] + ((targets(labelled) - centre) / scale - trend[at[:n]]) @ gain
        return centre + scale * normal_quantiles(mean, joint.diagonal()[n:] - (gain * joint[:n, n:]).sum(0))

    return predict
