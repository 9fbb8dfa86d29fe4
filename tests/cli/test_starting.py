"""A small run with a saved model loads only what it needs. benchmarks/speed/starting.py times it."""

import subprocess
import sys

SCRIPT = """
import sys
import fewbayes.cli
print(*sorted({'torch', 'pandas', 'numpy', 'rich'} & set(sys.modules)))
import pandas, torch
before = set(sys.modules)
try:
    fewbayes.cli.main('predict clinic.csv --model prior.fewbayes -o out.csv'.split())
finally:
    print(*set(sys.modules) - before)
"""
UNNEEDED = {
    "scipy",
    "matplotlib",
    "narwhals",
    "sympy",
    "torch._dynamo",
    "jinja2",
    "fewbayes.evaluation",
}


def test_help_needs_no_heavy_library_and_predict_only_pytorch_and_pandas(shell):
    for_help, to_predict = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    assert for_help == ""
    assert "fewbayes.api.prior" in to_predict.split()
    assert UNNEEDED & set(to_predict.split()) == set()
