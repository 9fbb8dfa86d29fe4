"""Where an encoder's files are, on the hub or in a folder, and a fingerprint of them."""

import hashlib
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fewbayes.core.errors import InputError, import_extra, reason_of
from fewbayes.core.feedback import note

# Only weights, settings and vocabularies are fetched, and never code or pickled weights.
_WANTED = (
    "model*.safetensors",
    "model.safetensors.index.json",
    "*config*.json",
    "modules.json",
    "tokenizer.json",
    "*_tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "[0-9]_*/config.json",
    "[0-9]_*/model.safetensors",
)
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*")


@dataclass(frozen=True)
class EncoderFiles:
    name: str  # a hub name, or an absolute path
    revision: str | None  # the hub's commit
    folder: Path
    fingerprint: str  # the same for a hub model and a local copy of it


def locate(encoder: str, revision: str | None = None) -> EncoderFiles:
    """Find a folder, or a hub model at `revision` (by default the cached one, else the latest)."""
    folder = Path(encoder).expanduser()
    if folder.is_dir() and revision is None:
        name, folder = str(folder.resolve()), folder.resolve()
    elif folder.is_absolute() or encoder.startswith(".") or folder.is_file():
        raise InputError(
            f"There is no encoder folder at {encoder}. Give a folder that `save_pretrained` wrote, "
            "or the name of a model on the Hugging Face hub."
        )
    else:
        name, folder = encoder, _from_hub(encoder, revision)
        revision = folder.name
    if not _has_model(folder):
        raise InputError(
            f"The encoder {encoder!r} lacks config.json or model.safetensors. Choose a transformers "
            "model with safetensors weights: pickled weights are never opened, as they can run code."
        )
    return EncoderFiles(name, revision, folder, _fingerprint(folder))


def _has_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))


@cache
def _from_hub(name: str, revision: str | None) -> Path:
    """The hub's client moves each file into place only once it is whole, so a failure breaks nothing."""
    hub = import_extra("huggingface_hub", "pretrained", "A pretrained encoder")
    errors = import_extra("huggingface_hub.errors", "pretrained", "A pretrained encoder")
    patterns = {"allow_patterns": list(_WANTED), "ignore_patterns": list(_OTHER_RUNTIMES)}
    files = {"revision": revision, **patterns}

    def is_whole(folder: Path) -> bool:
        """Whether it has all that the hub lists. Without modules.json, say, the vectors would differ."""
        try:
            listed = [each.path for each in hub.get_cached_repo_tree(name, revision=folder.name)]
        except errors.CachedRepoTreeNotFoundError:
            return False
        wanted = hub.utils.filter_repo_objects(listed, **patterns)
        return all((folder / path).is_file() for path in wanted)

    with suppress(OSError, ValueError):
        if is_whole(cached := Path(hub.snapshot_download(name, local_files_only=True, **files))):
            return cached
    try:
        is_new = hub.try_to_load_from_cache(name, "config.json", revision=revision) is None
        if is_new:
            note(f"Downloading the encoder {name}. This happens once.")
        with nullcontext() if is_new and sys.stderr.isatty() else hub.utils.disable_progress_bars():
            folder = Path(hub.snapshot_download(name, **files))
        # When the hub does not answer, its client returns whatever is cached. A saved model, which is what
        # gives a revision, checks the files by their fingerprint.
        if revision is None and not is_whole(folder):
            raise ConnectionError(f"the hub does not answer, and the copy in {folder} may lack files")
    except Exception as error:  # The client raises its own errors, its HTTP library's and the system's.
        reason = reason_of(error) or type(error).__name__
        raise InputError(
            f"Cannot get the encoder {name!r}: it is not a folder here, and the download failed ({reason}). "
            "Check the name and the connection and run again; a private model needs `hf auth login`. "
            f"Or run `hf download {name} --local-dir FOLDER` on another machine and give FOLDER as the "
            "encoder."
        ) from error
    return folder


def _fingerprint(folder: Path) -> str:
    files = sorted({file for pattern in _WANTED for file in folder.glob(pattern) if file.is_file()})
    total = hashlib.sha256()
    for file in files:
        try:
            status = file.stat()
            content = _file_digest(file, status.st_size, status.st_mtime_ns)
        except OSError as error:
            raise InputError(f"Cannot read the encoder's file {file}: {error.strerror}.") from None
        total.update(file.relative_to(folder).as_posix().encode() + content)
    return total.hexdigest()


@cache
def _file_digest(file: Path, size: int, modified: int) -> bytes:
    """`size` and `modified` make a changed file miss the memo."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
