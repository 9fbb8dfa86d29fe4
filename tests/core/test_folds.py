import numpy as np

from fewbayes.core.folds import assign_folds, hold_out


def test_items_are_dealt_round_the_folds_in_their_turns():
    assert assign_folds(np.array([4, 0, 3, 1, 2]), 3).tolist() == [1, 0, 0, 1, 2]


def test_each_turn_holds_out_the_next_items():
    order = np.array([4, 0, 3, 1, 2])
    assert [hold_out(order, 2, turn)[1].tolist() for turn in range(3)] == [[4, 0], [3, 1], [2, 4]]
    assert hold_out(order, 2, 1)[0].tolist() == [2, 4, 0]
    assert hold_out(order, 0)[0].tolist() == order.tolist()


def test_every_fold_has_its_share_of_each_stratum():
    rng = np.random.default_rng(0)
    strata = rng.permutation(np.repeat(["a", "b", "c"], [3, 10, 24]))
    fold = assign_folds(rng.permutation(len(strata)), 5, strata)
    for chosen in (strata != "", strata == "a", strata == "b", strata == "c"):
        assert np.ptp(np.bincount(fold[chosen], minlength=5)) <= 1
