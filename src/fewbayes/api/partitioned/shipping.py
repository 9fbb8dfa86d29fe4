"""A model on its way to the workers, as the bytes of its file. Each worker gets and opens them once."""

import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import dask

from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.versions import check_version, own_version
from fewbayes.api.storage import load_model, save_model
from fewbayes.core.tensor_file import read_tensor_file
from fewbayes.training.processes import choose_device

_MODELS_KEPT = 4  # open on a worker, for jobs that run side by side
_opening = threading.Lock()


@dataclass(frozen=True)
class Shipment:
    name: str
    content: bytes = field(compare=False, repr=False)
    version: str | None = field(compare=False)
    device: str = field(compare=False)
    own_code: tuple[Any, Any] = field(compare=False)  # a user's network and likelihood, which no file holds

    def opened(self) -> Fitted:
        """The model, which has given no notes yet."""
        with _opening:
            return _opened(self).with_own_notes()


def shipped(fitted: Fitted) -> Any:
    """A delayed `Shipment`. It is one task of the graph, so Dask can send it again if a worker dies."""
    with tempfile.TemporaryDirectory() as folder:
        save_model(path := Path(folder, "model.fewbayes"), fitted, None)
        content = path.read_bytes()
    name, device = f"fewbayes-model-{uuid.uuid4().hex}", "cpu" if fitted.run.device == "cpu" else "auto"
    own_code = fitted.method._network, fitted.method._likelihood
    return dask.delayed(Shipment(name, content, own_version(), device, own_code), name=name, traverse=False)


@lru_cache(_MODELS_KEPT)
def _opened(shipment: Shipment) -> Fitted:
    check_version("A worker", own_version(), shipment.version)  # it may have joined since the job began
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.fewbayes")).write_bytes(shipment.content)
        header, tensors = read_tensor_file(path, "model")
        return load_model(path, header, tensors, *shipment.own_code, choose_device(shipment.device))[0]
