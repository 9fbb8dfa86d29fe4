"""Calibration from held-out data, with one file for each kind of output.

- `widening` sets the width of intervals. For a mixture of classifiers, the same factor is a temperature.
- `class_probabilities` turns the raw scores of new classes into probabilities.
- `novelty` estimates the novelty of rows from known classes, which sets the threshold for "none of these".

`held_out` has the record that a fitted model keeps, from which conformal thresholds are read.
"""

from fewbayes.inference.calibration.held_out import Calibration
from fewbayes.inference.calibration.trials import Trial, shots_to_try

__all__ = ["Calibration", "Trial", "shots_to_try"]
