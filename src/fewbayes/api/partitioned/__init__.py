"""Fitting, filling and checking a table that lies in partitions. These modules import Dask."""

import fewbayes.data.partitions  # noqa: F401  (which names the extra, if that is missing)
