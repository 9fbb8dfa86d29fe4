"""The command line that every experiment has."""

import argparse
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="data folder")
    options.add_argument("--out", type=Path, default=ROOT / "docs" / "figures", help="folder for figures")
    options.add_argument("--quick", action="store_true", help="a few seconds' run that checks the script")
    return options
