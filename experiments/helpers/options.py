"""The command line that every experiment has."""

import argparse
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class _Parser(argparse.ArgumentParser):
    def parse_args(self) -> argparse.Namespace:
        """A quick run's figures show nothing, so they stay out of the manual."""
        args = super().parse_args()
        args.out = args.out or ROOT / ("build" if args.quick else "docs") / "figures"
        return args


def parser(description: str | None) -> argparse.ArgumentParser:
    options = _Parser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--data", type=Path, default=ROOT / "data", help="see Data in docs/results.md")
    options.add_argument("--out", type=Path, help="for figures: docs/figures, or build/figures if quick")
    options.add_argument("--quick", action="store_true", help="a few seconds' run that checks the script")
    return options


def training_parser(
    description: str | None, methods: Iterable[str] = (), validates: bool = True
) -> argparse.ArgumentParser:
    """The command line of a script that keeps its models on a `Shelf`."""
    options = parser(description)
    options.add_argument("--work", type=Path, default=ROOT / "build" / "models", help="folder of models")
    options.add_argument("--seed", type=int, default=0, help="for training; the scored tasks stay the same")
    if validates:
        options.add_argument(
            "--validation", action="store_true", help="score validation tasks, not test tasks"
        )
    if names := list(methods):
        options.add_argument("--methods", nargs="+", choices=names, default=names)
    return options


def with_show_data(options: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add a flag for data that may not be passed on, whose pictures stay out of figures by default."""
    options.add_argument("--show-data", action="store_true", help="draw the data set's own pictures too")
    return options


def scored_part(args: argparse.Namespace) -> str:
    return "validation" if args.validation else "test"


def task_seed(args: argparse.Namespace) -> int:
    """The seed of the made-up tasks that are scored."""
    return 2 if args.validation else 1
