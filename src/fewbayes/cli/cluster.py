"""What `--cluster` starts or connects to. Mistakes are refused before PyTorch is imported, which is slow."""

import logging
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fewbayes.cli.options import MaskFlags, flag_of
from fewbayes.core.errors import InputError, import_extra, reason_of
from fewbayes.core.feedback import inform
from fewbayes.core.own_folders import check_folder

LOCAL = "local"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_ANSWER = 5  # a scheduler that is up answers in far less
# These keep a worker within 2 GB, as `benchmarks.speed.cluster` measures. Further partitions wait on disk.
_BYTES_IN_MEMORY, _BYTES_IN_TRANSIT, _BYTES_FOR_A_WORKER = 200 * 2**20, 64 * 2**20, 2 * 10**9
# Dask has glibc give back all freed memory at once. Faulting it in again would add half to a worker's time.
# With one pool for Arrow and for all threads, what one has freed serves another, which saves 500 MB.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    "MALLOC_ARENA_MAX": 1,
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


def refuse_beside_cluster(masks: MaskFlags, targets: list[str] | None, **flags: object) -> None:
    if len(targets or ()) > 1:
        raise InputError("--cluster is for one target. Run each by itself.")
    if given := [name for name, value in {"masks": masks != MaskFlags(), **flags}.items() if value]:
        raise InputError(f"{flag_of(given[0])} does not go with --cluster. Leave one out.")


def folder_for(output: Path | None, data: Path, model: Path | None) -> Path:
    from fewbayes.data.files.writing import is_table_path

    if output is None or (is_table_path(output) and output.suffix.lower() != ".parquet"):
        raise InputError(
            "With --cluster, the result is a folder of Parquet parts. Name it, as in -o results/."
        )
    target = output.expanduser().resolve()
    for used in (each.expanduser().resolve() for each in (data, model) if each):
        if used.is_relative_to(target) or target.is_relative_to(used):
            raise InputError(f"Writing {output} would change what this command reads; choose another name.")
    check_folder(output)
    return output


@contextmanager
def connected(address: str, data: Path) -> Iterator[Any]:
    """Yield the module of jobs, which Dask then runs on that cluster."""
    if not data.expanduser().exists():
        raise InputError(f"Cannot read {data}: there is no such file or folder.")
    distributed = import_extra("distributed", "dask", "--cluster")
    with ExitStack() as stack:
        stack.enter_context(_quietly())
        cluster = stack.enter_context(_local_cluster()) if address == LOCAL else address
        try:
            client = stack.enter_context(distributed.Client(cluster, timeout=_SECONDS_TO_ANSWER))
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({reason_of(error)}). "
                "Give its address, such as tcp://scheduler:8786, or pass --cluster local."
            ) from None
        if address == LOCAL:
            client.run(_ignore_interrupts)
        elif not client.nthreads():
            inform(f"The cluster at {address} has no workers yet, so the job waits for one.")
        from fewbayes.api.partitioned.versions import check_cluster

        check_cluster()
        from fewbayes.cli import cluster_jobs

        try:
            yield cluster_jobs
        except distributed.KilledWorker as error:
            raise OSError(
                f"{error.allowed_failures + 1} workers died on one partition. They may need more memory"
            ) from None
        except distributed.client.FutureCancelledError as error:
            raise OSError(f"The cluster at {address} gave up the job ({error.reason})") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Dask logs each error with its traceback, and the command reports it in one line."""
    with ExitStack() as restore:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _ignore_interrupts() -> None:
    """Ctrl-C reaches every process of the command. The first then stops the workers in good order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _local_cluster() -> Iterator[Any]:
    """A worker of one thread for each core, as far as memory allows. Nothing listens beyond this machine."""
    import_extra("cryptography", "dask", "--cluster local")
    import dask.config
    import dask.system
    import distributed

    memory = distributed.system.MEMORY_LIMIT
    count = max(1, min(dask.system.CPU_COUNT, memory // _BYTES_FOR_A_WORKER))
    environment = "distributed.nanny.pre-spawn-environ"
    settings = {
        "distributed.worker.memory.target": min(_BYTES_IN_MEMORY * count / memory, 0.6),
        "distributed.worker.memory.transfer": min(_BYTES_IN_TRANSIT * count / memory, 0.1),
        # Dask's web pages need no key, and show errors that may quote a cell.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # Otherwise a worker's copy of the model is dropped between two partitions, and sent again.
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.p2p.comm.buffer": _BYTES_IN_TRANSIT,
        environment: dask.config.get(environment) | _ALLOCATOR,
    }
    with (
        tempfile.TemporaryDirectory(prefix="fewbayes-") as spilled,
        dask.config.set(settings, temporary_directory=spilled),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=memory // count,
            host=_LOOPBACK,
            security=True,  # TLS with a key of its own, or any user of this machine could run code on it
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
