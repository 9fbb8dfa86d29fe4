"""A forecaster of format 2, as the nearest one of today.

Its forest's weight goes to the other two models, and the ways in which its shared path went on are averaged.
Each of its views that took the other columns had an effect of its own, and so becomes a member of a mixture.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewbayes.methods.forecasting import Forecaster, Mixture
from fewbayes.methods.forecasting.baseline import BaselineForecaster
from fewbayes.methods.forecasting.blend import Blend
from fewbayes.methods.forecasting.clock import Clock
from fewbayes.methods.forecasting.direct import DirectRegression
from fewbayes.methods.forecasting.effects.calendar import CalendarColumns
from fewbayes.methods.forecasting.effects.closures import Closures
from fewbayes.methods.forecasting.effects.link import ColumnLogs, Link
from fewbayes.methods.forecasting.effects.trend import Effects
from fewbayes.methods.forecasting.effects.unknown_effect import UnknownEffect
from fewbayes.methods.forecasting.season import VARIANCE_FACTORS, Season
from fewbayes.methods.forecasting.shared_path import AHEAD, SharedPath
from fewbayes.methods.forecasting.state_space import StateSpace
from fewbayes.methods.forecasting.view import View
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import Widths
from fewbayes.methods.gp.basis import RANK_PIECES, Basis
from fewbayes.metrics import Floats

_ENDLESS = 1e9  # No task's labels move a prior of this weight, or leave a range of this size.
# The rest are constants of format 2, and must not follow today's.
_HEADROOM = 1.5
_SQUARE_OVER_ABSOLUTE = 1.7  # a change's mean square over its squared mean size
_PATH_PRIOR = np.array([0.6, 0.23, 0.13, 0.04])  # of the four ways in which its shared path went on
_OF_THE_PAST = 12  # So many of its regression's coefficients were of the past, and the others of columns.


def as_forecaster(header: dict[str, Any], tensors: dict[str, Tensor]) -> Forecaster | Mixture:
    old = _with_arrays(header, tensors)
    blind, informed, views = old["blends"][0], old["blends"][-1], old["views"]
    bare = range(len(blind["warps"]))
    members = [_member(old, blind, bare, None)]
    if len(views) == len(bare):
        return members[0]
    members.append(_member(old, informed, bare, None))
    for at in range(len(bare), len(views)):
        # An effect on the logit of a bounded target neither adds nor multiplies, so the plain one stands in.
        with_effect = views[at if views[at]["warp"]["high"] is None else len(bare)]
        members.append(_member(old, informed, [at], _effects(with_effect, members[0].baseline.views[0])))
    shares = informed["weights"].sum((1, 2))
    weights = np.array([[0, shares[bare].sum(), *shares[len(bare) :]], np.eye(len(members))[0]])
    return Mixture(tuple(members), views[-1]["effects"]["columns"], weights)


def _with_arrays(stored: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(stored, dict):
        return {name: _with_arrays(each, tensors) for name, each in stored.items()}
    if isinstance(stored, list):
        return [_with_arrays(each, tensors) for each in stored]
    return tensors[stored].numpy() if isinstance(stored, str) else stored


def _member(
    old: dict[str, Any], blend: dict[str, Any], places: Sequence[int], effects: Effects | None
) -> Forecaster:
    weights, none = blend["weights"], np.zeros(0)
    views = tuple(_view(old["views"][at], weights.sum((0, 1)), weights.sum((0, 2))) for at in places)
    warps, widths = tuple(view.warp for view in views), tuple(_widths(blend["widths"][at]) for at in places)
    joined = Blend(warps, widths, weights.sum((1, 2))[list(places)] + 1e-300, 0.0, blend["checked"])
    baseline = BaselineForecaster(old["window"], old["smallest"], views, joined)
    closures = Closures(none.astype(np.int64), none, none, none.astype(bool), 0)
    return Forecaster(Clock(**old["clock"]), CalendarColumns(), closures, effects, baseline, None, 0.0, False)


def _widths(old: dict[str, Any]) -> Widths:
    return Widths(old["factors"], t_factors=old["doubt"], core=old["core"])


def _view(old: dict[str, Any], ways: Floats, models: Floats) -> View:
    path, season, volatility = old["path"], old["season"], old["state_space"]["volatility"]
    regression = old["regression"]
    trends, chances = path["trends"], (ways + _PATH_PRIOR) / 2
    variances = path["variances"].copy()
    variances[0] += (chances @ (trends - chances @ trends) ** 2)[-len(AHEAD) :]
    volatility = volatility | {"intercept": volatility["intercept"] + np.log(_SQUARE_OVER_ABSOLUTE) / 2}
    one_factor = {
        "cycle": np.zeros(len(season["frequencies"]), np.int64),
        "factor_weights": 1.0 * (VARIANCE_FACTORS == 1)[None],
    }
    return View(
        Warp(**old["warp"], headroom=_HEADROOM),
        old["loading_power"],
        SharedPath(
            path["time"], ways @ trends, variances, path["crowd"], path["frequencies"], path["amplitudes"]
        ),
        Season(
            **season | one_factor | {"pooling": _ENDLESS, "volatility": Volatility(**season["volatility"])}
        ),
        StateSpace(Volatility(**volatility), old["state_space"]["prior"], _ENDLESS),
        DirectRegression(
            regression["coefficients"][:_OF_THE_PAST],
            regression["furthest"],
            float(models[1] + models[2] / 2),
        ),
        old["scatter"],
    )


def _effects(view: dict[str, Any], plain: View) -> Effects:
    columns, floors, softness, coefficients = (
        view["effects"][name] for name in ("columns", "floors", "softness", "coefficients")
    )
    count, none = len(columns), torch.zeros(0, dtype=torch.int64)
    basis = Basis(
        chosen=torch.from_numpy(columns),
        rank_knots=torch.linspace(-_ENDLESS, _ENDLESS, RANK_PIECES + 1, dtype=torch.float64).repeat(count, 1),
        rank_slopes=torch.zeros(count, RANK_PIECES, dtype=torch.float64),
        rank_shift=torch.zeros(count, dtype=torch.float64),
        curved=none,
        cycles=none,
        factors=torch.stack([1 + torch.arange(count), torch.zeros(count, dtype=torch.int64)]),
    )
    return Effects(
        link=Link(view["warp"]["low"] is not None, 0.0, view["warp"]["softness"]),
        column_logs=ColumnLogs(
            columns, floors, softness, -np.arcsinh(floors / softness), 1 / np.maximum(softness, 1)
        ),
        basis=basis,
        mean=coefficients,
        root=np.zeros((count, 1)),
        group=np.zeros(count, np.int64),
        strength_variances=np.full(1, _ENDLESS**-2),
        rate=1.0,
        noise=1.0,
        frequencies=np.zeros(0),
        amplitudes=np.zeros(0),
        unknown_effect=UnknownEffect(plain.season, plain.state_space),
        change_variances=np.zeros((2, count)),
    )
