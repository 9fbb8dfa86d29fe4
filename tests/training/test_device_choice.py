"""Which device and which transport a process takes, on made-up machines."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from fewbayes import InputError
from fewbayes.training import processes
from fewbayes.training.processes import Team, choose_device, join_team
from fewbayes.training.run import Run


@pytest.mark.parametrize("name", ["mps", "mps:0", torch.device("mps")])
def test_mps_is_refused_by_name(name):
    with pytest.raises(InputError, match="'mps' has no float64"):
        choose_device(name)


@pytest.mark.parametrize("name", ["auto", "cuda", torch.device("cuda")])
@pytest.mark.parametrize(("gpus", "own"), [(4, "cuda:3"), (2, "cuda:1")])
def test_under_a_launcher_each_process_takes_its_own_gpu(name, gpus, own, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(processes, "_try_out", (tried := []).append)
    assert [choose_device(name)] == tried == [own]


def test_a_gpu_that_is_listed_but_does_not_work_is_not_trusted(monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "zeros", fail)
    assert choose_device("auto") == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="not available here"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("device", "has_nccl", "gpus", "messages"),
    [
        ("cuda:0", True, "ab", "cuda:0"),
        ("cuda:0", True, "aa", "cpu"),
        ("cuda:0", False, "ab", "cpu"),
        ("cpu", True, "ab", "cpu"),
    ],
    ids=["a GPU each", "a shared GPU", "Windows", "no GPU"],
)
def test_nccl_carries_messages_only_where_it_can(device, has_nccl, gpus, messages, monkeypatch):
    backends = []

    def all_gather(everyones, own):
        for each, gpu in zip(everyones, gpus, strict=True):
            each.fill_(ord(gpu))

    group = SimpleNamespace(
        is_available=dist.is_available,
        is_nccl_available=lambda: has_nccl,
        is_initialized=lambda: bool(backends),
        init_process_group=backends.append,
        get_backend_config=lambda: backends[0],
        get_rank=lambda: 0,
        get_world_size=lambda: 2,
        all_gather=all_gather,
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(processes, "dist", group)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=gpus[0]))
    assert Team.of(Run(device=device, shared=join_team(device))).device == messages
    assert has_nccl or backends == ["gloo"]
