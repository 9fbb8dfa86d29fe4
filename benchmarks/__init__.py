"""Benchmarks, each run from the root of a clone as `python -m benchmarks.SUBJECT.NAME`."""
