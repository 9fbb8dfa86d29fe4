from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import fewbayes
from fewbayes.data.stages.base import Stage
from fewbayes.data.stages.pipeline import STAGES


@dataclass(frozen=True)
class Clipping(Stage):
    highest: NDArray[np.float64]

    @classmethod
    def learn(cls, draft):
        return draft.adding(cls(draft.rows.x.max(0)))

    def apply(self, rows):
        return rows._replace(x=np.minimum(rows.x, self.highest))


def test_a_new_stage_needs_only_its_class_and_a_place_in_the_list(monkeypatch, tmp_path):
    def means():
        fewbayes.adapt((np.arange(5.0), np.arange(5.0) ** 2), steps=2).save(tmp_path / "model")
        return fewbayes.load(tmp_path / "model").predict([3.0, 4.0, 90.0]).mean

    plain = means()
    monkeypatch.setitem(STAGES, "clipping", Clipping)
    np.testing.assert_allclose(means(), plain[[0, 1, 1]], rtol=1e-5)
    assert abs(plain[2] - plain[1]) > 1
