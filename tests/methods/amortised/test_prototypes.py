import numpy as np
import torch
from meta_problems import CLASSES, NEW_CLASSES, built, predicted, random_episodes

import fewbayes
from fewbayes.core.batches import Rows
from fewbayes.methods import Prototypes


def test_it_is_a_softmax_over_squared_distances_and_so_a_linear_classifier():
    model = built(Prototypes(hidden=(5,), residual=False), NEW_CLASSES)
    support, query, _ = random_episodes(NEW_CLASSES, 1)
    seen, rows = model.features.module(support.x[0]), model.features.module(query.x[0])
    centres = torch.stack([seen[support.y[0] == label].mean(0) for label in range(3)])
    found = predicted(model, support, query.x).log_mean[0]
    torch.testing.assert_close(found, (-torch.cdist(rows, centres).square()).log_softmax(1))
    torch.testing.assert_close(found, (rows @ (2 * centres).T - centres.square().sum(1)).log_softmax(1))


def test_a_fixed_class_with_no_example_stays_possible():
    model = built(Prototypes(hidden=(5,), residual=False), CLASSES)
    support, query, _ = random_episodes(CLASSES)
    only_first = Rows(support.x, torch.zeros_like(support.y), support.mask)
    probs = predicted(model, only_first, query.x).log_mean.exp().mean(1)
    assert (probs[:, 1:] > 0.02).all()
    assert (probs.argmax(1) == 0).all()


def test_on_good_embeddings_it_is_as_accurate_as_the_nearest_class_mean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 1, 100)) + 2 * rng.normal(size=(25, 40, 100))
    prior = fewbayes.fit(
        (x[:20].reshape(-1, 100), np.repeat(np.arange(20), 40)), method="prototypes", shots=3
    )
    seen, rows, truth = x[20:, :3], x[20:, 3:].reshape(-1, 100), np.repeat(np.arange(5), 37)
    posterior = prior.adapt((seen.reshape(-1, 100), np.repeat(np.arange(5), 3)))
    nearest = np.square(rows[:, None] - seen.mean(1)).sum(2).argmin(1)
    assert (posterior.predict(rows).probs.argmax(1) == truth).mean() > (nearest == truth).mean() - 0.03
