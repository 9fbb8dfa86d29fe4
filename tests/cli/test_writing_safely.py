"""Whatever goes wrong, no file is lost or half written, and there is one message."""

import errno
import gc
import io
import os
import signal
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from clinic import clinic, clinic_prior

import fewbayes
from fewbayes.cli import main
from fewbayes.core.atomic import locked

FIT = "fit clinic.csv --task patient --target score --kind regression --steps 1"
PREDICT = "predict clinic.csv --model prior.fewbayes"


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("command", [FIT, "adapt clinic.csv --model prior.fewbayes", "update ada clinic.csv"])
@pytest.mark.parametrize(
    ("output", "message"),
    [("other.csv", "like a table"), ("new.XLSX", "like a table"), ("notes", "not a fewbayes model")],
)
def test_a_model_replaces_no_other_file_and_is_not_named_like_a_table(shell, command, output, message):
    Path("other.csv").write_text("a,b\n1,2\n")
    Path("notes").write_text("Ring the clinic.")
    before = contents()
    [said] = shell(f"{command} -o {output}", status=2).err.splitlines()
    assert message in said
    assert contents() == before


@pytest.mark.parametrize("saved", [clinic_prior, lambda: clinic_prior().adapt(clinic(1))])
@pytest.mark.parametrize(
    ("name", "message"), [("new.csv", "like a table"), ("notes", "not a fewbayes model")]
)
def test_saving_from_python_is_guarded_too(tmp_path, saved, name, message):
    (tmp_path / "notes").write_text("Ring the clinic.")
    with pytest.raises(fewbayes.InputError, match=message):
        saved().save(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Ring the clinic."]


@pytest.mark.parametrize(
    ("name", "message"), [("progress.csv", "like a table"), ("prior.fewbayes", "not a fewbayes checkpoint")]
)
def test_a_checkpoint_is_guarded_before_the_table_is_read(shell, name, message):
    before = contents()
    [said] = shell(f"{FIT} --checkpoint {name} -o model", status=2).err.splitlines()
    assert message in said
    assert contents() == before


@pytest.mark.parametrize("output", ["prior.fewbayes", "empty"])
@pytest.mark.usefixtures("rough_fits")
def test_a_model_replaces_a_model_or_an_empty_file(shell, output):
    Path("empty").touch()
    shell(f"{FIT} -o {output}")
    assert "12 tasks" in fewbayes.load(output).summary


def test_an_update_waits_for_another_and_keeps_its_rows(shell, capsys, monkeypatch):
    ada, waiting = clinic(1, seed=7), threading.Event()
    first = clinic_prior().adapt(ada[:2])
    first.save("ada")
    ada[5:].to_csv("later.csv", index=False)
    monkeypatch.setattr("fewbayes.core.atomic.inform", lambda _: waiting.set())
    other = threading.Thread(target=shell, args=["update ada later.csv -o ada"])
    with locked("ada"):
        other.start()
        assert waiting.wait(60)
        first.update(ada[2:5]).save("ada")
    other.join()
    expected = clinic_prior().adapt(ada).predict(ada)
    assert fewbayes.load("ada").predict(ada).mean == pytest.approx(expected.mean, rel=1e-4)
    assert sorted(contents()) == ["ada", "clinic.csv", "later.csv", "prior.fewbayes"]


@pytest.mark.parametrize("flags", ["-o shut/out.csv", "--plot shut/out.png", "--checkpoint shut/progress"])
def test_a_read_only_folder_is_found_before_fitting(shell, monkeypatch, flags):
    tries = []

    def refuse(path, *_, **__):
        tries.append(path)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    Path("shut").mkdir(0o555)
    monkeypatch.setattr(Path, "touch", refuse)  # root, and anyone on Windows, could write there
    [said] = shell(f"predict clinic.csv --task patient --target score {flags}", status=2).err.splitlines()
    assert "takes no new files" in said
    assert len(tries) == 1


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.parquet", "out.jsonl", "prior.fewbayes"])
@pytest.mark.usefixtures("rough_fits")
def test_a_file_size_limit_gives_one_message_and_leaves_the_old_file(shell, output):
    resource = pytest.importorskip("resource")
    if not Path(output).exists():
        Path(output).write_text("the last run's")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        said = shell(f"{FIT if output == 'prior.fewbayes' else PREDICT} -o {output}", status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()  # what the failed writer left behind must not complain
    assert said.splitlines()[-1].startswith(f"Error: Cannot write {output}")
    assert contents() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_gives_one_message(shell, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        said = shell(PREDICT, status=1).err
    assert said.splitlines()[-1] == "Error: Cannot write to standard output: No space left on device."
    assert "Predicted" not in said


def test_a_closed_standard_output_is_not_taken_for_success(shell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert "Standard output is closed" in shell(PREDICT, status=2).err


def test_sigterm_while_writing_leaves_no_temporary_file(shell, monkeypatch):
    def stopped_half_way(frame, path, **settings):
        Path(path).write_text("patient,we")
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(pd.DataFrame, "to_csv", stopped_half_way)
    before = contents()
    shell(f"{PREDICT} -o out.csv", status=128 + signal.SIGTERM)
    assert contents() == before
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize(
    ("encoding", "shown"), [("ascii", r"Zoe -1 +/- \u6f22"), ("cp1252", r"Zoë -1 ± \u6f22")]
)
def test_a_console_prints_what_it_can(monkeypatch, encoding, shown):
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr("fewbayes.cli.app", lambda *_, **__: print("Zoë −1 ± 漢", end="", flush=True))
    main([])
    assert console.buffer.getvalue().decode(encoding) == shown
