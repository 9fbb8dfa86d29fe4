"""Imports point downward only, and the library leaves its process as it found it."""

import ast
import re
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

import fewbayes
import fewbayes.extend

LAYERS = [
    ["__init__", "__main__"],
    ["cli"],
    ["labelling", "sklearn", "extend"],
    ["evaluation"],
    ["api"],
    ["migration"],
    ["data", "plots"],
    ["methods"],
    ["training"],
    ["inference", "networks"],
    ["likelihoods"],
    ["metrics"],
    ["core"],
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
PACKAGE = Path(fewbayes.__file__).parent


@cache
def nodes_of(path):
    kinds = ast.Import | ast.ImportFrom | ast.Attribute | ast.ClassDef
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kinds)]


def imports_of(path):
    for node in nodes_of(path):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        for name in imports_of(path)
        if name.startswith("fewbayes.")
        and DEPTH[name.split(".")[1]] < DEPTH[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def module_of(path):
    return ".".join(("fewbayes", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__")


def graph_of_modules():
    """Imports inside functions count too. The two packages that only list public names do not."""
    modules = {module_of(path): path for path in PACKAGE.rglob("*.py")}
    homes = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports_of(path)}
        for module, path in modules.items()
        if module not in ("fewbayes", "fewbayes.methods")
    }
    return {module: imported & homes.keys() for module, imported in homes.items()}


def test_there_is_no_circle_among_modules_or_among_folders():
    graph = graph_of_modules()
    assert "fewbayes.api.suggestion" in graph["fewbayes.api.posterior"]
    TopologicalSorter(graph).prepare()
    folders = {}
    for module, imported in graph.items():
        for other in imported:
            ours, theirs = module.split("."), other.split(".")
            fork = next(
                (at for at, pair in enumerate(zip(ours, theirs, strict=False)) if len(set(pair)) > 1), 0
            )
            if fork:
                folders.setdefault(tuple(ours[: fork + 1]), set()).add(tuple(theirs[: fork + 1]))
    TopologicalSorter(folders).prepare()


def test_no_two_classes_share_a_name():
    nodes = (node for path in PACKAGE.rglob("*.py") for node in nodes_of(path))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_private_name_of_pytorch_is_used():
    for path in PACKAGE.rglob("*.py"):
        code = [
            ast.unparse(node)
            for node in nodes_of(path)
            if isinstance(node, ast.Attribute) and node.attr.startswith("_")
        ]
        assert [
            name for name in (*code, *imports_of(path)) if re.match(r"torch(\.\w+)*\._[a-z]", name)
        ] == [], path


def test_fitting_and_predicting_leave_the_process_as_it_was():
    torch.set_num_threads(2)
    try:
        random_state = torch.get_rng_state()
        tasks = [(np.arange(6.0), np.arange(6.0) + shift) for shift in range(6)]
        for method in ("hierarchical-gp", "maml"):
            fewbayes.fit(tasks, method=method, steps=1).adapt(tasks[0]).predict([1.0])
        assert torch.get_num_threads() == 2
        assert torch.equal(torch.get_rng_state(), random_state)
    finally:
        torch.set_num_threads(1)


def test_a_small_fit_runs_on_one_thread_and_a_large_one_on_those_of_the_caller():
    def threads(_=None):
        seen.append((torch.get_num_threads(), {each["num_threads"] for each in numpy_threads.info()}))

    seen, numpy_threads = [], ThreadpoolController().select(user_api="blas")
    tasks = [(np.arange(6.0), np.arange(6.0) + shift) for shift in range(6)]
    torch.set_num_threads(2)
    try:
        with numpy_threads.limit(limits=2):
            for method in ("hierarchical-gp", fewbayes.methods.MAML(hidden=(400, 400), calibrate=False)):
                fewbayes.fit(tasks, method=method, steps=1, callback=threads)
                threads()
    finally:
        torch.set_num_threads(1)
    assert seen == [(1, {1}), (2, {2}), (2, {2}), (2, {2})]


def test_methods_know_nothing_of_tables_and_nothing_imports_pickle():
    for path in PACKAGE.rglob("*.py"):
        roots = {name.split(".")[0] for name in imports_of(path)}
        assert "pickle" not in roots, path
        assert "methods" not in path.relative_to(PACKAGE).parts or "pandas" not in roots, path


def test_experiments_and_benchmarks_use_only_public_names():
    public = {f"fewbayes.{name}" for name in fewbayes.__all__}
    for module in (fewbayes.methods, fewbayes.metrics, fewbayes.extend):
        public |= {f"{module.__name__}.{name}" for name in module.__all__}
    root = Path(__file__).parents[1]
    for path in [*root.glob("experiments/**/*.py"), *root.glob("benchmarks/**/*.py")]:
        assert {name for name in imports_of(path) if name.startswith("fewbayes.")} <= public, path
