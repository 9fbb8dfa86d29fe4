"""Whether the machines of a cluster run this very fewbayes. Another might read a model or a row otherwise."""

from collections.abc import Callable
from functools import cache

from fewbayes.core.errors import InputError
from fewbayes.data.partitions.reports import current_client


def _probe() -> Callable[[], str | None]:
    """Dask sends an inner function by its code, so this one runs where fewbayes is older, or is missing."""

    def installed() -> str | None:
        import hashlib
        from importlib import metadata, util
        from pathlib import Path

        spec, code = util.find_spec("fewbayes"), hashlib.sha256()
        if not (spec and spec.origin):
            return None
        # Copies of the repository at different commits have the same version.
        for text in sorted(each.read_text("utf-8") for each in Path(spec.origin).parent.rglob("*.py")):
            code.update(text.encode())
        versions = [each.version for each in metadata.distributions(name="fewbayes")]
        return f"{' '.join(versions[:1])} (code {code.hexdigest()[:8]})"

    return installed


@cache
def own_version() -> str | None:
    return _probe()()


def check_version(place: str, found: str | None, wanted: str | None) -> None:
    if found != wanted:
        has = f"has fewbayes {found}" if found else "has no fewbayes"
        raise InputError(
            f"{place} {has}, and this job needs version {wanted}. "
            "Install the same copy, with the extra 'dask', on the scheduler and on every worker."
        )


def check_cluster() -> None:
    """Of the client that Dask would now use, if there is one."""
    if client := current_client():
        for address, found in client.run(_probe()).items():
            check_version(f"The worker at {address}", found, own_version())
        check_version("The scheduler", client.run_on_scheduler(_probe()), own_version())
