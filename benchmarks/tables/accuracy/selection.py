"""The flags that choose which tables are scored."""

import argparse
from pathlib import Path

from benchmarks.tables.accuracy import tables
from benchmarks.tables.accuracy.published import PUBLISHED
from benchmarks.tables.accuracy.tuning import TUNING

SETS = {"published": PUBLISHED, "tuning": TUNING}


def add_table_flags(options: argparse.ArgumentParser) -> None:
    options.add_argument("names", nargs="*", help="default: every table of the set")
    options.add_argument("--set", choices=SETS, default="published")
    options.add_argument(
        "--data", type=Path, help="score the tables that this folder's INDEX.csv lists instead"
    )


def chosen_tables(args: argparse.Namespace) -> list[tables.Table]:
    known = {table.name: table for table in tables.read(args.data)} if args.data else SETS[args.set]
    if unknown := set(args.names) - set(known):
        raise SystemExit(f"No table is named {min(unknown)!r}; there are {', '.join(known)}.")
    return [known[name] if args.data else tables.cut(name, known[name]) for name in args.names or known]
