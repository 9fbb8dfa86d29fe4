"""The processor time of `explain` and of `check`, over that of the fit that they follow.

The table's first column is the task, and its last the target.
"""

import time

import fewbayes
from benchmarks.helpers.measuring import timed
from benchmarks.helpers.options import parser


def main() -> None:
    options = parser(__doc__)
    options.add_argument("table")
    table = fewbayes.read(options.parse_args().table)
    roles = {"task": table.columns[0], "target": table.columns[-1]}
    fewbayes.fit(table.sample(100, random_state=0), **roles, steps=1)  # so that no import is timed
    prior, unit = timed(lambda: fewbayes.fit(table, **roles), time.process_time)
    print(f"fit {unit:.1f} s")
    for answer in (prior.explain, prior.check):
        _, seconds = timed(lambda answer=answer: answer(table), time.process_time)
        print(f"{answer.__name__} {seconds:.1f} s, {seconds / unit:.2f} of the fit")


if __name__ == "__main__":
    main()
