import numpy as np

from fewbayes.likelihoods.kinds import candidates


def test_whole_numbers_have_every_warp_as_counts_that_they_have_as_amounts():
    found = candidates(np.random.default_rng(0).poisson(np.geomspace(0.2, 80, 200)).astype(float), None, None)
    counts, amounts = ({each.offset for each in found if each.kind == kind} for kind in ("count", "amount"))
    assert amounts <= counts


def test_tiny_amounts_are_not_counts_of_zero():
    assert "count" not in {each.kind for each in candidates(np.geomspace(1e-12, 1e-9, 200), None, None)}
