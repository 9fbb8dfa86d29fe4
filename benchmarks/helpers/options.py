"""The command line that the benchmarks share."""

import argparse
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "data"


def parser(description: str | None, reads_data: bool = False) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if reads_data:
        options.add_argument("--data", type=Path, default=DATA, help="see Data in docs/results.md")
    return options
