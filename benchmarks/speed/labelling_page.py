"""Time from sending an answer to `fewbayes label` until the next item arrives, saving included."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.helpers.options import parser

ANSWERS = 40
ADDRESS = r"(?P<host>127\.0\.0\.1:\d+)/(?P<secret>\S+)"


def cases(data: Path) -> dict[str, tuple[pd.DataFrame, float, str]]:
    """A table whose last column is the target, the share of it that starts labelled, and flags."""
    texts = pd.read_csv(data / "text" / "banking77.csv")[["text", "label"]]
    texts = texts[texts["label"].isin(texts["label"].unique()[:20])].groupby("label").head(40)
    schools = pd.read_csv(data / "tabular" / "school.csv")
    mines = pd.read_csv(data / "tabular" / "landmine.csv").drop(columns="field")
    return {
        "texts": (texts, 0, "--text text"),
        "tasks": (schools, 0.3, "--task school --steps 20"),
        "numbers": (schools.drop(columns="school"), 0.003, ""),
        "classes": (mines, 0.003, ""),
    }


def answer_times(path: Path, truth: pd.Series, flags: str) -> tuple[list[float], int]:
    """Milliseconds, and how many items had a guess that lacked the last answer."""
    command = [sys.executable, "-m", "fewbayes", "label", str(path), "--target", truth.name, "--no-browser"]
    with subprocess.Popen([*command, *flags.split()], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found for line in server.stderr if (found := re.search(ADDRESS, line)))
            connection = http.client.HTTPConnection(address["host"])
            connection.request("GET", f"/view{address['secret']}")
            view, times, behind = json.load(connection.getresponse())["view"], [], 0
            for _ in range(ANSWERS):
                body = json.dumps(
                    {"row": view["item"]["row"], "answer": str(truth.iloc[view["item"]["row"]])}
                )
                start = time.perf_counter()
                connection.request(
                    "POST", f"/answer{address['secret']}", body, {"Content-Type": "application/json"}
                )
                reply = json.load(connection.getresponse())
                times.append(1000 * (time.perf_counter() - start))
                assert "problem" not in reply, reply["problem"]
                view = reply["view"]
                behind += view["behind"]
            return times, behind
        finally:
            server.kill()


def main() -> None:
    options = parser(__doc__, reads_data=True)
    for name, (table, share, flags) in cases(options.parse_args().data).items():
        truth = table.iloc[:, -1]
        with tempfile.TemporaryDirectory() as folder:
            known = np.random.default_rng(0).random(len(table)) < share
            table.assign(**{truth.name: truth.where(known)}).to_csv(
                path := Path(folder, "data.csv"), index=False
            )
            times, behind = answer_times(path, truth, flags)
        print(
            f"{name}, {len(table):,} rows: median {np.median(times):.0f} ms, slowest {max(times):.0f} ms; "
            f"{ANSWERS - behind} of {ANSWERS} guesses took in the last answer",
            flush=True,
        )


if __name__ == "__main__":
    main()
