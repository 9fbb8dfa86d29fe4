"""Settings objects, one for each method. Pass one as `method=` to `fit` or `adapt`."""

from importlib import import_module
from typing import Any

# A line here registers a method: the shell, saving, `compare` and the contract tests all read it.
# Each is imported on first use.
_HOMES = {
    "hierarchical-gp": ("hierarchical_gp", "HierarchicalGP"),
    "maml": ("maml", "MAML"),
    "maml-noise": ("maml", "MAMLNoise"),
    "versa": ("versa", "VERSA"),
    "abml": ("abml", "ABML"),
    "platipus": ("platipus", "PLATIPUS"),
    "emaml": ("particles", "EMAML"),
    "bfa": ("particles", "BFA"),
    "bmaml": ("particles", "BMAML"),
    "agile": ("agile", "AGILE"),
    "prototypes": ("prototypes", "Prototypes"),
    "gaussian-classes": ("gaussian_classes", "GaussianClasses"),
    "weight-prior": ("weight_prior", "WeightPrior"),
    "class-blend": ("class_blend", "ClassBlend"),
    "logistic": ("logistic", "Logistic"),
    "laplace": ("laplace", "Laplace"),
    "vi": ("vi", "VI"),
    "dropout": ("dropout", "Dropout"),
    "ensemble": ("ensemble", "Ensemble"),
    "vcl": ("vcl", "VCL"),
    "ewc": ("ewc", "EWC"),
    "streaming-gp": ("streaming_gp", "StreamingGP"),
}
_MODULES = {settings: module for module, settings in _HOMES.values()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fewbayes.methods' has no attribute {name!r}")
    return getattr(import_module(f"fewbayes.methods.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
