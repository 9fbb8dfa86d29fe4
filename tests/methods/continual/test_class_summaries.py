import numpy as np
import torch

from fewbayes.methods.continual.class_summaries import ClassSummaries


def test_batches_add_up_to_the_moments_of_all_rows_and_draws_have_them():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(400, 3, generator=generator) @ torch.tensor([[1, 0.8, 0], [0, 0.6, 1], [0, 0, 0.3]])
    x[100:] += 2
    summaries = ClassSummaries.empty(x)
    for rows in x.split([100, 1, 299]):
        summaries = summaries.plus(rows, torch.ones(len(rows), dtype=torch.int64), 2)
    assert summaries.counts.tolist() == [0, 400]
    covariance = x.T.cov(correction=0)
    np.testing.assert_allclose(summaries.directions[1].T @ summaries.directions[1], covariance, atol=1e-4)
    drawn = summaries.drawn(torch.ones(50_000, dtype=torch.int64), generator)
    np.testing.assert_allclose(drawn.mean(0), x.mean(0), atol=0.03)
    np.testing.assert_allclose(drawn.T.cov(), covariance, atol=0.05)


def test_wide_rows_keep_each_inputs_variance_beyond_the_directions():
    generator = torch.Generator().manual_seed(0)
    x, y = (
        torch.randn(500, 60, generator=generator) * torch.arange(60),
        torch.zeros(20_000, dtype=torch.int64),
    )
    drawn = ClassSummaries.empty(x).plus(x, y[:500], 1).drawn(y, generator)
    np.testing.assert_allclose(drawn.std(0)[1:], x.std(0)[1:], rtol=0.05)
    assert drawn[:, 0].std() < 1e-3


def test_one_distinct_row_leaves_nothing_and_two_leave_only_their_mean():
    x, y = torch.tensor([[5.0], [5], [5], [1], [3], [3], [1]]), torch.tensor([0, 0, 0, 1, 1, 1, 1])
    counts, means, variances, directions = ClassSummaries.empty(x).plus(x, y, 2)
    assert (counts.tolist(), means.tolist()) == ([0, 4], [[0], [2]])
    assert not variances.any()
    assert not directions.any()
