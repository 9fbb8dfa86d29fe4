"""A table that lies in the partitions of a Dask DataFrame. These modules import Dask, so import them late."""

from fewbayes.core.errors import import_extra

for _module in ("dask.dataframe", "distributed"):
    import_extra(_module, "dask", "Working in partitions")
