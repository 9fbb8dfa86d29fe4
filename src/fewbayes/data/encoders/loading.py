"""Building a transformers model from files alone: no network, no remote code, no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fewbayes.core.errors import InputError, import_extra, listing, reason_of
from fewbayes.data.encoders.files import EncoderFiles

FILES_ONLY = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def naming_the_encoder(files: EncoderFiles, source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        reason = reason_of(error)
        raise InputError(
            f"Cannot use {files.name!r} as an encoder of {source}: {reason}. Choose a complete model of "
            f"{source} whose architecture is part of transformers; a model's own code is never run."
        ) from error


@contextmanager
def quiet_transformers(files: EncoderFiles, source: str) -> Iterator[Any]:
    """Yield the library with its reports silenced, and name the encoder in whatever goes wrong."""
    transformers = import_extra("transformers", "pretrained", "A pretrained encoder")
    reports = transformers.utils.logging
    verbosity = reports.get_verbosity()
    reports.set_verbosity_error()
    hook = reports.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
    try:
        # Layers without saved weights are drawn at random.
        with naming_the_encoder(files, source), torch.random.fork_rng(devices=[]):
            yield transformers
    finally:
        reports.set_verbosity(verbosity)
        reports.set_tqdm_hook(hook)


def load_model(transformers: Any, files: EncoderFiles, device: str) -> tuple[Any, bool]:
    """The frozen model, and whether any pooling layer that it has was trained."""
    config = transformers.AutoConfig.from_pretrained(files.folder, **FILES_ONLY)
    if getattr(config, "quantization_config", None):
        raise InputError(f"The encoder {files.name!r} is quantised. Choose its unquantised original.")
    architecture = transformers.MODEL_MAPPING[type(config)]
    model, report = transformers.AutoModel.from_pretrained(
        files.folder,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
        # Left to the model's settings, this may name a kernel to fetch from the hub and run.
        attn_implementation="sdpa" if getattr(architecture, "_supports_sdpa", False) else "eager",
        **FILES_ONLY,
    )
    unused = ("pooler.", "decoder.")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise InputError(
            f"The encoder {files.name!r} has no weights for {listing(missing, 3)}. Choose a complete model."
        )
    has_pooler = not any(key.startswith("pooler.") for key in report["missing_keys"])
    return model.to(device).eval().requires_grad_(False), has_pooler
