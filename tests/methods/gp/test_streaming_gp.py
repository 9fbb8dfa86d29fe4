import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

import fewbayes
from fewbayes.methods import StreamingGP
from fewbayes.methods.gp import scale_posterior
from fewbayes.methods.gp import streaming as streaming_gp


def wave(rng, rows, low=0.0, high=6.0):
    x = rng.uniform(low, high, (rows, 1))
    return x, np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=rows)


def test_given_settings_are_held_and_give_the_known_evidence():
    method = StreamingGP(kernel="rbf", length_scale=1, signal=1, noise=0.1**0.5, standardise=False)
    x, y = np.arange(4.0)[:, None], np.array([0.0, 1, 0, -1])
    first = fewbayes.adapt((x[:2], y[:2]), kind="regression", method=method)
    assert first.log_evidence == pytest.approx(-2.405074, abs=1e-5)
    assert first.update((x[2:], y[2:])).log_evidence == pytest.approx(-2.405074 - 2.148529, abs=1e-5)


def test_inducing_points_follow_a_stream_without_abandoning_its_start():
    rng = np.random.default_rng(0)
    posterior = fewbayes.adapt(wave(rng, 60, 0, 2), method=StreamingGP(inducing=20, kernel="rbf"))
    for low in (2, 4, 6, 8):
        posterior = posterior.update(wave(rng, 60, low, low + 2))
    grid = np.linspace(0.2, 9.8, 50)
    prediction = posterior.predict(grid[:, None])
    assert np.abs(prediction.mean - np.sin(2 * grid)).max() < 0.1
    assert np.sqrt(prediction.aleatoric[0]) == pytest.approx(0.1, rel=0.2)


def test_updates_of_one_row_leave_the_noise_steady():
    rng = np.random.default_rng(0)
    posterior = first = fewbayes.adapt(wave(rng, 100), method=StreamingGP(inducing=15))
    for _ in range(8):
        posterior = posterior.update(wave(rng, 1))
    before, after = (each.predict(np.ones((1, 1))).aleatoric[0] for each in (first, posterior))
    assert after == pytest.approx(before, rel=0.3)


def test_a_column_that_does_not_matter_is_ignored():
    rng = np.random.default_rng(0)
    x, y = wave(rng, 80)
    posterior = fewbayes.adapt((np.c_[x, rng.normal(size=80)], y), method="streaming-gp")
    assert np.ptp(posterior.predict(np.array([[1.0, -2], [1, 2]])).mean) < 0.05


def test_a_batch_too_large_to_optimise_on_is_absorbed_whole(monkeypatch):
    rows, method = (
        wave(np.random.default_rng(0), 40),
        StreamingGP(length_scale=0.5, signal=1, noise=0.2, inducing=12),
    )
    whole = fewbayes.adapt(rows, method=method).predict(rows[0])
    monkeypatch.setattr(streaming_gp, "_ROWS_AT_ONCE", 25)
    parts = fewbayes.adapt(rows, method=method)
    assert np.abs(parts.predict(rows[0]).mean - whole.mean).mean() < 0.03
    assert int(parts._belief.state["rows"]) == 40


@pytest.mark.parametrize("method", [StreamingGP(inducing=25), StreamingGP(kernel="rbf", noise=1e-8)])
def test_a_stream_with_no_noise_and_repeated_rows_is_interpolated(method):
    x = np.random.default_rng(0).uniform(0, 6, (4, 10, 1)).repeat(2, axis=1)
    posterior = fewbayes.adapt((x[0], np.sin(x[0, :, 0])), method=method)
    for batch in x[1:]:
        posterior = posterior.update((batch, np.sin(batch[:, 0])))
    grid = np.linspace(0.5, 5.5, 30)
    np.testing.assert_allclose(posterior.predict(grid[:, None]).mean, np.sin(grid), atol=0.01)


def integrated(x, y, new):
    """The exact mean, epistemic and aleatoric variance at `new`, on a grid of the three log scales."""
    offsets = np.stack(np.meshgrid(*[np.linspace(-7, 7, 43)] * 3), -1).reshape(-1, 3)
    centre = np.log([x.std(), 2 * np.mean(y**2), np.mean(y**2) / np.e])
    length, signal, noise = np.exp(centre + offsets).T[:, :, None, None]
    both = np.r_[x[:, 0], new[:, 0]]
    kernel = signal * np.exp(-(((both[:, None] - x[:, 0]) / length) ** 2) / 2)
    covariance, across = kernel[:, : len(x)] + noise * np.eye(len(x)), kernel[:, len(x) :]
    inverse = np.linalg.inv(covariance)
    costs = inverse @ y @ y + np.linalg.slogdet(covariance)[1] + ((offsets / [1.5, 1.5, 2.5]) ** 2).sum(1)
    weights, means = softmax(-costs / 2), across @ inverse @ y
    second = signal[:, 0] - (across @ inverse * across).sum(2) + means**2
    return weights @ means, weights @ second - (weights @ means) ** 2, weights @ noise[:, 0, 0]


def test_predictions_integrate_over_the_scales(monkeypatch):
    (x, y), new = wave(np.random.default_rng(0), 7), np.array([[1.0], [3.0], [9.0]])
    mean, epistemic, aleatoric = integrated(x, y, new)
    method = StreamingGP(kernel="rbf", standardise=False)
    for points, tolerance in ((scale_posterior.POINTS, 0.25), (1024, 0.05)):
        monkeypatch.setattr(scale_posterior, "POINTS", points)
        prediction = fewbayes.adapt((x, y), method=method).predict(new)
        assert (np.abs(prediction.mean - mean) < tolerance * epistemic**0.5).all()
        assert prediction.epistemic == pytest.approx(epistemic, rel=tolerance)
        assert prediction.aleatoric == pytest.approx(aleatoric, rel=tolerance)


def test_drawn_functions_have_the_spread_of_the_mixture():
    posterior = fewbayes.adapt(wave(np.random.default_rng(0), 7), method="streaming-gp")
    new = np.array([[1.0], [3.0], [9.0]])
    assert posterior.draw(new, 3200).var(0) == pytest.approx(posterior.predict(new).epistemic, rel=0.15)


def test_four_rows_of_noise_give_intervals_that_cover():
    rng, held = np.random.default_rng(0), []
    for _ in range(40):
        posterior = fewbayes.adapt((rng.normal(size=(4, 2)), rng.normal(size=4)), method="streaming-gp")
        held.append(np.diff(norm.cdf(posterior.predict(rng.normal(size=(10, 2))).interval(0.9)), axis=0))
    assert 0.83 < np.mean(held) < 0.95
