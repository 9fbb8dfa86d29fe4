from functools import partial

import pytest
import torch
from torch import nn
from torch.func import functional_call

from fewbayes.inference.curvature.gauss_newton import (
    CurvatureBlock,
    added,
    diagonal_curvature,
    gauss_newton,
    loss_jacobians,
)
from fewbayes.inference.curvature.jacobians import Functional, each_output
from fewbayes.inference.curvature.penalty import QuadraticPenalty


class Awkward(nn.Module):
    """A layer used twice, a weight used outside its layer, rows that are not first, and a norm."""

    def __init__(self):
        super().__init__()
        self.twice, self.leaky, self.across, self.last = (nn.Linear(3, 3) for _ in range(4))
        self.norm, self.unused = nn.LayerNorm(3), nn.Linear(1, 1)

    def forward(self, x):
        x = self.twice(self.twice(x).tanh())
        x = self.leaky(x) + x.tanh() @ self.leaky.weight
        return self.last(self.norm(self.across(x.transpose(0, 1)).mean(0)))


NETWORKS = {
    "dense": (lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 3)), (3,)),
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.Tanh(), nn.Flatten(), nn.Linear(12, 3)),
        (2, 4, 4),
    ),
    "same": (lambda: nn.Sequential(nn.Conv2d(2, 1, (2, 3), padding="same"), nn.Flatten()), (2, 2, 3)),
    "awkward": (Awkward, (3, 3)),
}


def case(name, rows=11):
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    module = build().double()
    function = Functional(module, lambda weights, x: functional_call(module, weights, x))
    weights = {name: weight.detach() for name, weight in module.named_parameters()}
    return function, weights, torch.randn(rows, *shape, dtype=torch.float64)


def jacobians(function, weights, x):
    return {n: j.flatten(2) for n, j in torch.func.jacrev(function.forward)(weights, x).items()}


def exact_blocks(function, weights, x):
    p = function.forward(weights, x).softmax(1)
    loss = p.diag_embed() - p[:, :, None] * p[:, None]
    return {name: (j.mT @ loss @ j).sum(0) for name, j in jacobians(function, weights, x).items()}


def sums_of(function, weights, x, name, structure):
    total = None
    for _, factors in loss_jacobians(
        partial(function.linearised, weights, function.hookable(weights, x)), x, True
    ):
        total = added(total, gauss_newton(factors[name], structure))
    return total


def dense(block):
    basis = block.restored(torch.eye(block.values.numel()).double().view(-1, *block.values.shape)).flatten(1)
    return basis.T * block.values.flatten() @ basis


@pytest.mark.parametrize("name", NETWORKS)
def test_the_diagonal_is_that_of_the_gauss_newton_matrix(name):
    function, weights, x = case(name)
    with torch.no_grad():
        found = diagonal_curvature(function, weights, x, classes=True)
    for key, block in exact_blocks(function, weights, x).items():
        torch.testing.assert_close(found[key].flatten(), block.diag())


def test_only_weights_whose_hooks_are_right_are_hooked():
    function, weights, x = case("awkward")
    expected = ["twice.weight", "twice.bias", "leaky.bias", "last.weight", "last.bias"]
    assert function.hookable(weights, x) == expected


def test_one_row_makes_a_kronecker_block_exact():
    function, weights, x = case("dense", rows=1)
    for name, exact in exact_blocks(function, weights, x).items():
        torch.testing.assert_close(
            dense(CurvatureBlock.of(sums_of(function, weights, x, name, "kronecker"))), exact
        )


def test_a_full_block_is_exact():
    function, weights, x = case("dense")
    found = CurvatureBlock.of(sums_of(function, weights, x, "2.weight", "full"))
    torch.testing.assert_close(dense(found), exact_blocks(function, weights, x)["2.weight"])


@pytest.mark.parametrize(
    ("name", "structure"),
    [
        ("dense", "full"),
        *((name, each) for name in NETWORKS if name != "awkward" for each in ("diagonal", "kronecker")),
    ],
)
def test_a_block_acts_as_its_matrix_does(name, structure):
    function, weights, x = case(name)
    sums = sums_of(function, weights, x, "0.weight", structure)
    block = CurvatureBlock.of(sums)
    torch.testing.assert_close(block.sums(), sums)
    precision = dense(block) + torch.eye(block.values.numel())
    jacobian, variances = jacobians(function, weights, x)["0.weight"], 1 / (block.values + 1)
    factors = function.linearised(weights, function.hookable(weights, x), x, each_output)[1]["0.weight"]
    expected = (jacobian @ precision.inverse() * jacobian).sum(2)
    torch.testing.assert_close(block.variance(factors, variances), expected)
    size = block.values.shape[1]
    torch.testing.assert_close(block.row_covariances(variances)[0], precision.inverse()[:size, :size])

    step = torch.randn_like(block.values)
    torch.testing.assert_close(block.change(factors, block.rotated(step)[None])[0], jacobian @ step.flatten())
    penalty = QuadraticPenalty({"w": torch.zeros_like(step)}, {"w": block.values + 1}, {"w": block})
    torch.testing.assert_close(penalty({"w": step}), step.flatten() @ precision @ step.flatten() / 2)


def test_two_penalties_fold_into_one():
    torch.manual_seed(0)
    first, second = (QuadraticPenalty({"w": torch.randn(4)}, {"w": torch.rand(4)}) for _ in range(2))
    folded = first.plus(second.precision, second.mean)
    points = [{"w": torch.randn(4)} for _ in range(2)]
    gaps = [first(at) + second(at) - folded(at) for at in points]
    torch.testing.assert_close(*gaps)
