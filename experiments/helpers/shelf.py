"""Trained models kept on disk, so that a stopped script goes on, and a figure is redrawn without training."""

import argparse
import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import fewbayes

QUICK_STEPS, QUICK_SAMPLES, QUICK_WAYS = 2, 4, 5


class Trained(NamedTuple):
    model: Any
    cpu_seconds: float


class Shelf:
    """A model is known by its settings and by `name`, which must tell its data from all other data."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._folder, self._quick, self._seed = args.work, args.quick, args.seed
        self._quick_models: dict[str, Trained] = {}

    def fit(self, name: str, data: Any, **settings: Any) -> Trained:
        return self._kept(fewbayes.fit, name, data, {"seed": self._seed} | settings)

    def adapt(self, name: str, data: Any, **settings: Any) -> Trained:
        return self._kept(fewbayes.adapt, name, data, {"seed": self._seed} | settings)

    def _kept(self, train: Callable, name: str, data: Any, settings: dict[str, Any]) -> Trained:
        key = hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:12]
        if self._quick:
            if name + key not in self._quick_models:
                self._quick_models[name + key] = _timed(train, data, _quickened(train, settings))
            return self._quick_models[name + key]
        path = self._folder / f"{name}-{settings['method'].name}-{key}.fewbayes"
        clock = path.with_suffix(".seconds")
        if clock.exists():
            network = getattr(settings["method"], "network", None)
            return Trained(fewbayes.load(path, network=network), float(clock.read_text()))
        self._folder.mkdir(parents=True, exist_ok=True)
        checkpoint = path.with_suffix(".checkpoint")
        resumable = {"checkpoint": checkpoint} if train is fewbayes.fit and settings.get("steps") else {}
        trained = _timed(train, data, settings | resumable)
        trained.model.save(path)
        checkpoint.unlink(missing_ok=True)
        clock.write_text(str(trained.cpu_seconds))
        return trained


def _quickened(train: Callable, settings: dict[str, Any]) -> dict[str, Any]:
    method = settings["method"]
    counts = {name: getattr(method, name, None) for name in ("samples", "training_samples", "particles")}
    method = replace(method, **{name: min(count, QUICK_SAMPLES) for name, count in counts.items() if count})
    fewer = {"tasks_per_step": 2} if train is fewbayes.fit else {}
    if "ways" in settings:
        fewer |= {"ways": min(settings["ways"], QUICK_WAYS), "queries": 1}
    return settings | {"method": method, "steps": QUICK_STEPS} | fewer


def _timed(train: Callable, data: Any, settings: dict[str, Any]) -> Trained:
    started = time.process_time()
    return Trained(train(data, **settings), time.process_time() - started)
