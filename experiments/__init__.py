"""Experiments, each run from the root of a clone as `python -m experiments.SUBJECT.NAME`."""
