"""Two processes on loopback train the model that one does, also after one of them is killed."""

import multiprocessing
import socket
import sys

import pytest
import torch
from clinic import clinic
from training.team_script import torchrun, train

import fewbayes
from fewbayes.core.tensor_file import read_tensor_file, under

pytestmark = pytest.mark.xdist_group("fork server")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def exit_codes_of(target, *arguments):
    """Run one process for each tuple of arguments. They are forked, so that PyTorch is imported once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fewbayes.api.fitting", "fewbayes.methods.gp.learning", "scipy.optimize"])
    team = [context.Process(target=target, args=each, daemon=True) for each in arguments]
    for process in team:
        process.start()
    for process in team:
        process.join(600)
    return [process.exitcode for process in team]


def exit_codes(size, folder, killed_at=None):
    """The exit codes of a team that is set up as torchrun would set it up."""
    shared = LOOPBACK | {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return exit_codes_of(train, *((folder, shared | {"RANK": str(rank)}, killed_at) for rank in range(size)))


def test_two_processes_killed_and_resumed_equal_one(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    one.mkdir()
    two.mkdir()
    assert exit_codes(1, one) == [0]
    assert all(exit_codes(2, two, killed_at=3))
    assert not list(two.glob("*.from-*"))
    assert read_tensor_file(two / "platipus.checkpoint", "checkpoint")[0]["step"] in (2, 3)
    assert exit_codes(2, two) == [0, 0]

    written = sorted(path.name for path in two.glob("*.from-*"))
    assert written == ["hierarchical-gp.from-0", "platipus.from-0"]
    for name in written:
        alone, together = (under("model", read_tensor_file(f / name, "model")[1]) for f in (one, two))
        torch.testing.assert_close(together, alone, rtol=1e-7, atol=1e-8)
    everything, first, second = (
        set(path.read_text().splitlines())
        for path in (one / "seen-by-0", two / "seen-by-0", two / "seen-by-1")
    )
    assert not first & second
    assert first | second == everything


def test_under_torchrun_the_command_speaks_and_writes_once(tmp_path):
    clinic(8).to_csv(tmp_path / "clinic.csv", index=False)
    roles = ["--task", "patient", "--target", "score", "--steps", "3"]
    launcher = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = ["-m", "fewbayes", "fit", str(tmp_path / "clinic.csv"), *roles, "-o", str(tmp_path / "prior")]
    codes = exit_codes_of(torchrun, ([*launcher, *command], LOOPBACK, errors := tmp_path / "errors"))
    assert codes == [0], errors.read_text()
    assert errors.read_text().count("Fitted hierarchical-gp") == 1
    assert isinstance(fewbayes.load(tmp_path / "prior"), fewbayes.Prior)
