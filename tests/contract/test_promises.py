"""Every registered method keeps the contract, and survives saving into another process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from method_cases import CASES, numbers_of

from fewbayes.extend import contract_checks
from fewbayes.methods.registry import method_class, names

# These checks fit their own models. All the others share one for each case, so they run in one worker.
OWN_MODELS = ("held_out_loss_falls", "keep_to_their_values", "near_one_fit")
shares_models = pytest.mark.xdist_group("contract")
CHECKS = [
    pytest.param(
        check, id=str(check), marks=() if any(each in str(check) for each in OWN_MODELS) else shares_models
    )
    for name in names()
    for check in contract_checks(method_class(name))
]
REOPEN = """
import gc
gc.disable()  # collections would slow the import of PyTorch
import sys
from pathlib import Path
import numpy as np
import fewbayes
from method_cases import CASES, numbers_of

folder = Path(sys.argv[1])
for case in CASES:
    posterior = fewbayes.load(folder / f"{case}.fewbayes")
    np.save(folder / f"{case}.npy", numbers_of(posterior.predict(case.rows)))
gc.freeze()
"""


@pytest.mark.parametrize("check", CHECKS)
def test_promise(check):
    check()


@shares_models
def test_a_new_process_predicts_the_same(tmp_path):
    for case in CASES:
        case.posterior.save(tmp_path / f"{case}.fewbayes")
    subprocess.run([sys.executable, "-c", REOPEN, tmp_path], cwd=Path(__file__).parents[1], check=True)
    for case in CASES:
        expected = numbers_of(case.posterior.predict(case.rows))
        np.testing.assert_allclose(np.load(tmp_path / f"{case}.npy"), expected, 1e-4, 1e-5, err_msg=str(case))
