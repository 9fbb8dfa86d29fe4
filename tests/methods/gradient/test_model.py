"""What all the gradient methods' models do alike."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from meta_problems import CLASSES, NUMBERS, built, predicted, random_episodes, random_tasks
from networks.user_modules import MODULES, Unused
from torch.testing import assert_close

from fewbayes.core.episodes import EpisodeShape
from fewbayes.core.errors import InputError
from fewbayes.methods import ABML, AGILE, BFA, BMAML, EMAML, MAML, PLATIPUS, MAMLNoise
from fewbayes.methods.base import Context
from fewbayes.training.run import Run

FOUR_INPUTS = replace(CLASSES, input_shape=(4,))
LAST_LAYER = partial(BMAML, last_layer=True)


@torch.no_grad()
def adapted(model, episodes):
    return model.adapt(episodes.support, Context(Run(), model.problem.classes))


@pytest.mark.parametrize("kind", [ABML, BFA, BMAML, EMAML, PLATIPUS, MAMLNoise])
def test_a_layer_that_the_network_never_uses_is_never_moved(kind):
    module = Unused().double()
    model = built(kind(network=module, inner_steps=1, calibrate=False), FOUR_INPUTS)
    model.learn(random_tasks(FOUR_INPUTS), Run(steps=2, tasks_per_step=2))
    samples = model.sample_modules(adapted(model, random_episodes(FOUR_INPUTS, 1)), 3, 0)
    for each in (model.network.module, *samples):
        assert torch.equal(each.spare.weight, module.spare.weight)
        assert not torch.equal(each.used[0].weight, module.used[0].weight)


def test_particles_move_as_if_an_unused_layer_were_not_there():
    module, episodes = Unused(), random_episodes(FOUR_INPUTS)
    with_it, without = (built(BFA(network=each), FOUR_INPUTS) for each in (module, module.used))
    without.other_particles.data = with_it.other_particles[:, -without.network.size :]
    assert_close(
        *(predicted(each, episodes.support, episodes.query.x).log_probs for each in (with_it, without))
    )


@pytest.mark.parametrize("kind", [MAML, ABML, BFA, BMAML])
def test_each_output_learns_its_own_noise(kind):
    problem = replace(NUMBERS, input_shape=(0,), target_shape=(2,))
    tasks = random_tasks(problem, count=40)
    tasks.y.mul_(torch.tensor([1.0, 0.2]))
    model = built(kind(hidden=(), inner_steps=1, learning_rate=0.01, calibrate=False), problem)
    model.learn(tasks, Run(steps=60, shots=(6, 6)))
    support = tasks.draw(np.random.default_rng(0), 50, EpisodeShape((6, 6), 1)).support
    noise = predicted(model, support, support.x).aleatoric.mean((0, 1)).sqrt()
    assert noise.tolist() == pytest.approx([1, 0.2], rel=0.3)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (MAML, "convolution"),
        (ABML, "frozen"),
        (EMAML, "batch norm"),
        (LAST_LAYER, "batch norm"),
        (PLATIPUS, "lstm"),
    ],
)
@torch.no_grad()
def test_sampled_modules_are_the_predictions_components(kind, name):
    module, episodes = MODULES[name](), random_episodes(FOUR_INPUTS, 1)
    model = built(kind(network=module), FOUR_INPUTS)
    state, x = adapted(model, episodes), episodes.query.x
    components = model.predict(state, x).log_probs[0]
    samples = model.sample_modules(state, len(components), 0)
    assert {type(each) for each in samples} == {type(module)}
    outputs = torch.stack([each(x[0]).log_softmax(-1) for each in samples])
    assert_close(outputs.sort(0).values, components.sort(0).values)
    for weight in samples[0].parameters():
        weight.zero_()
    assert_close(model.predict(state, x).log_probs[0], components)


@pytest.fixture(scope="module")
def trained_maml():
    model = built(MAML(hidden=(4,), calibrate=False), NUMBERS)
    model.learn(random_tasks(NUMBERS), Run(steps=5))
    return model


@pytest.mark.parametrize("kind", [MAML, ABML, PLATIPUS, AGILE, BFA, LAST_LAYER])
@torch.no_grad()
def test_any_method_can_start_from_a_trained_maml(kind, trained_maml):
    model, x = built(kind(hidden=(4,), calibrate=False), NUMBERS, seed=1), random_episodes(NUMBERS, 1).query.x
    model.start_from(trained_maml)
    model.learn(random_tasks(NUMBERS), Run(steps=0))
    outputs = model.network(x if model.body is None else model.body(x), model.start(1)[0])
    assert_close(outputs[:1], trained_maml.network(x))
    assert (outputs - outputs[:1]).abs().max() < 0.2
    if kind not in (BFA, LAST_LAYER):
        assert_close(model.step_sizes.state_dict(), trained_maml.step_sizes.state_dict())
        assert_close(model.likelihood.log_noise, trained_maml.likelihood.log_noise)
    if kind is LAST_LAYER:
        assert_close(model.step_sizes.chosen_rate, trained_maml.step_sizes()[-2].mean())


def test_a_start_of_another_size_is_refused(trained_maml):
    with pytest.raises(InputError, match=r"'linear1.weight' is \(4, 3\) there and \(5, 3\) here"):
        built(MAML(hidden=(5,)), NUMBERS).start_from(trained_maml)
