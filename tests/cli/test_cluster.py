"""`--cluster`, on small clusters that the tests start themselves."""

import logging
import os
import socket
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow
import pyarrow.parquet
import pytest
from clinic import blanked, clinic
from distributed import Client, LocalCluster, WorkerPlugin, default_client
from series_tables import DAYS, sales

import fewbayes
from fewbayes.cli.cluster import connected

pytestmark = pytest.mark.xdist_group("cluster")
ONLY_HERE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
FILL = "--model prior.fewbayes -o out"


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **ONLY_HERE) as started:
        yield started


@pytest.fixture
def on_cluster(shell, cluster, monkeypatch):
    monkeypatch.setattr("fewbayes.data.partitions.part_files.PARTITION_ROWS", 150)
    monkeypatch.setattr("fewbayes.data.partitions.part_files._PARTITION_BYTES", 4000)
    return lambda line, status=0: shell(f"{line} --cluster {cluster.scheduler_address}", status)


def write_parts(frame, suffix="parquet", count=3, folder="parts"):
    """Each task has rows in every part."""
    Path(folder).mkdir()
    for number in range(count):
        getattr(frame[number::count], f"to_{suffix}")(f"{folder}/part-{number}.{suffix}", index=False)
    return pd.concat([frame[number::count] for number in range(count)], ignore_index=True)


def assert_same(found, expected, by=None):
    found, expected = (each.sort_values(by, ignore_index=True) if by else each for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


def patients():
    return blanked(clinic(60, seed=1), 5)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_parts_give_what_one_file_gives(on_cluster, shell, suffix):
    getattr(write_parts(patients(), suffix), f"to_{suffix}")(f"whole.{suffix}", index=False)
    assert "Predicted 180 rows" in on_cluster(f"predict parts {FILL} --above 50").err
    shell(f"predict whole.{suffix} --model prior.fewbayes --above 50 -o whole-out.parquet")
    found, expected = (pd.read_parquet(each).drop(columns="score") for each in ("out", "whole-out.parquet"))
    assert_same(found, expected)


def test_fit_forecasts_and_totals_are_those_of_one_machine(on_cluster, shell):
    frame = sales(DAYS[:30], 20).assign(date=lambda each: each["date"].dt.date)
    Path("parts").mkdir()
    for town, own in frame.groupby(frame["shop"].str.len()):
        write_parts(own, count=2, folder=f"parts/town=0{town}")
    roles = "--task shop --target sold --kind count --steps 2"
    on_cluster(f"fit parts {roles} -o shops.fewbayes")
    for asked, by in [("", ["shop", "date"]), ("--total-by town --total-by date", None), ("--total", None)]:
        on_cluster(f"predict parts --model shops.fewbayes --horizon 3 {asked} -o out")
        shell(f"predict parts --model shops.fewbayes --horizon 3 {asked} -o one.parquet")
        found, expected = (
            pd.read_parquet(each).drop(columns="sold", errors="ignore") for each in ("out", "one.parquet")
        )
        assert_same(found, expected, by)
    on_cluster(f"predict parts {roles} --horizon 3 --total -o out")
    shell(f"predict parts {roles} --horizon 3 --total -o one.parquet")
    assert_same(pd.read_parquet("out"), pd.read_parquet("one.parquet"))


def test_check_names_the_file_and_the_row_of_a_suspect(on_cluster):
    frame = clinic(60, seed=1)
    frame.loc[301, "score"] += 30
    write_parts(frame, "csv")
    printed = on_cluster(f"check parts {FILL}").err
    assert "Checked 480 rows, and found 1 suspect." in printed
    assert "parts/part-1.csv, row 102: the target" in printed
    first = pd.read_parquet("out").iloc[0]
    assert (first["file"], first["row"], first["suspect"]) == ("parts/part-1.csv", 102, True)


@pytest.mark.parametrize(("suffix", "row"), [("parquet", 101), ("csv", 102)])
def test_bad_input_names_its_file_and_row_and_leaves_the_earlier_output(on_cluster, suffix, row):
    frame = patients().astype({"week": str})
    write_parts(frame, suffix, folder="sound")
    on_cluster(f"predict sound {FILL}")
    before = sorted(map(str, Path().rglob("*")))
    frame.loc[301, "week"] = "soon"
    write_parts(frame, suffix)
    assert (
        f"parts/part-1.{suffix}, row {row}: column 'week' holds 'soon'"
        in on_cluster(f"predict parts {FILL}", 2).err
    )
    assert [each for each in sorted(map(str, Path().rglob("*"))) if not each.startswith("parts")] == before


def test_parts_of_unlike_types_make_one_table(on_cluster, shell):
    frame = patients().assign(score=lambda each: each["score"].round(), ward=2**60 + 1)
    Path("parts").mkdir()
    frame.dropna().astype({"score": "int16"}).to_parquet("parts/a.parquet")
    frame[frame["score"].isna()].drop(columns="score").to_parquet("parts/b.parquet")
    on_cluster(f"predict parts {FILL}")
    found = pd.read_parquet("out")
    assert set(found["ward"]) == {2**60 + 1}
    assert found["prediction"].to_numpy() == pytest.approx(
        fewbayes.load("prior.fewbayes").fill(frame)["prediction"]
    )
    frame.astype({"week": str}).to_parquet("parts/c.parquet")
    assert "parts/c.parquet does not fit" in on_cluster(f"predict parts {FILL}", 2).err


def test_each_part_may_have_categories_of_its_own(on_cluster):
    frame = blanked(clinic(300, seed=1), 5)
    Path("parts").mkdir()
    for number in range(6):
        frame[400 * number :][:400].astype({"patient": "category"}).to_parquet(f"parts/{number}.parquet")
    on_cluster(f"predict parts {FILL} --total-by patient")
    assert pd.read_parquet("out")["patient"].tolist() == sorted(set(frame["patient"]))


def test_all_parts_of_the_result_have_one_schema(on_cluster):
    frame = patients().assign(code=np.repeat(["1", "1", "x"], 160), size=np.repeat(["", "2", "2.5"], 160))
    frame.iloc[:, :4].to_csv("other.csv", index=False)
    Path("parts").mkdir()
    for number in range(3):
        frame[160 * number :][:160].to_csv(f"parts/{number}.csv", index=False)
    on_cluster(f"predict parts {FILL}")
    first, *others = map(pyarrow.parquet.read_schema, Path("out").glob("*.parquet"))
    assert others
    assert all(each == first for each in others)
    assert (first.field("code").type, first.field("size").type) == (pyarrow.string(), pyarrow.float64())
    Path("other.csv").rename("parts/3.csv")
    assert "parts/3.csv has the columns" in on_cluster(f"predict parts {FILL}", 2).err


def test_the_output_replaces_only_our_own_and_is_as_private_as_the_input(on_cluster):
    write_parts(patients())
    Path("parts/part-2.parquet").chmod(0o600)
    on_cluster(f"predict parts {FILL}")
    on_cluster(f"predict clinic.csv {FILL}")
    assert len(pd.read_parquet("out")) == 36
    assert not any(each.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for each in Path().glob("out/*"))
    Path("out/notes.txt").write_text("mine")
    assert "holds 'notes.txt', which fewbayes did not write" in on_cluster(f"predict parts {FILL}", 2).err
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_killed_worker_changes_nothing(on_cluster, cluster, tmp_path):
    class Killing(WorkerPlugin):
        """Kills a worker once it holds rows that other workers have sent it."""

        def transition(self, key, start, finish, **_):
            if finish == "memory" and "of_tasks" in str(key) and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)

    write_parts(patients(), count=6)
    on_cluster(f"predict parts {FILL}")
    expected = pd.read_parquet("out")
    with Client(cluster, set_as_default=False) as client:
        client.register_plugin(Killing(), name="killing")
        on_cluster(f"predict parts {FILL}")
        client.unregister_worker_plugin("killing")
    assert (tmp_path / "killed").exists()
    assert_same(pd.read_parquet("out"), expected)


def test_a_worker_with_another_copy_is_refused_before_it_reads(shell, tmp_path, monkeypatch):
    monkeypatch.setattr("fewbayes.data.partitions.part_files._PARTITION_BYTES", 100)
    (tmp_path / "older/fewbayes").mkdir(parents=True)
    (tmp_path / "older/fewbayes/__init__.py").touch()
    with LocalCluster(n_workers=1, **ONLY_HERE) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.run(lambda: sys.path.insert(0, str(tmp_path / "older")))
        printed = shell(f"predict clinic.csv {FILL} --cluster {cluster.scheduler_address}", 2).err
    assert "The worker at tcp://127.0.0.1" in printed
    assert "Install the same copy" in printed


def test_the_local_cluster_listens_on_loopback_only_and_needs_its_key(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 1)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {
            each.laddr
            for process in processes
            for each in process.net_connections()
            if each.status == "LISTEN"
        }

    before = listening()
    with connected("local", Path()):
        assert {each.ip for each in listening() - before} == {"127.0.0.1"}
        address = default_client().scheduler.address
        with pytest.raises(OSError, match=r"Timed out|closed"):
            Client(address.replace("tls:", "tcp:"), timeout=0.3, set_as_default=False)


def test_an_address_that_does_not_answer_is_named(shell, monkeypatch):
    monkeypatch.setattr("fewbayes.cli.cluster._SECONDS_TO_ANSWER", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert (
            f"No Dask scheduler answers at {address}"
            in shell(f"predict clinic.csv {FILL} --cluster {address}", 2).err
        )


def test_a_missing_extra_is_named(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in shell(f"predict clinic.csv {FILL} --cluster local", 2).err


def test_the_refusal_of_a_large_table_names_the_flag(shell, monkeypatch):
    monkeypatch.setattr("fewbayes.data.cells.limits.MOST_ROWS", 10)
    assert "--cluster local" in shell("predict clinic.csv --model prior.fewbayes", 2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict clinic.csv --model prior.fewbayes", "a folder of Parquet parts"),
        ("check clinic.csv --model prior.fewbayes -o out.csv", "a folder of Parquet parts"),
        ("predict . --model prior.fewbayes -o out", "would change what this command reads"),
        (f"predict clinic.csv {FILL} --plot a.png", "--plot does not go with --cluster"),
        ("predict clinic.csv --target a --target b -o out", "one target"),
        (f"predict nowhere {FILL}", "no such file"),
        ("predict clinic.csv --target score -o out", "with --task"),
        (f"predict clinic.csv {FILL} --total-by drugs", "Did you mean 'drug'"),
    ],
)
def test_slips_get_a_clear_error(on_cluster, line, message):
    assert message in on_cluster(line, 2).err
    assert not Path("out").exists()
