import gc
import logging
import os
from pathlib import Path

import pytest
import torch
from discs import disc_examples, disc_posterior, patch_encoder  # noqa: F401

# Tests run side by side, one core each.
torch.set_num_threads(1)
torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _same_start():
    """A test's modules and random inputs do not depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _notes_are_heard(caplog):
    """A script that quietens the notes does so only until its test ends."""
    caplog.set_level(logging.NOTSET, "fewbayes")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["FEWBAYES_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_finish():
    gc.freeze()  # so that full collections do not walk PyTorch's objects again and again
    gc.set_threshold(50_000)  # tests make many short-lived objects, few of which are in cycles
