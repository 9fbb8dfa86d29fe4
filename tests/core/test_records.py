import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.core.records import restored, stored


class Span(NamedTuple):
    name: str
    shape: tuple[int, ...] | None


@dataclass
class Leaf:
    values: NDArray[np.float64]
    weight: torch.Tensor


@dataclass
class Tree:
    parts: "tuple[Tree | Leaf, ...]"
    spans: list[Span]
    note: str | None = None


def test_nested_records_come_back_with_their_types():
    leaf = Leaf(np.arange(3.0), torch.ones(2, dtype=torch.int64))
    tree, tensors = (
        Tree((leaf, Tree((), [], "tree.parts.0.values")), [Span("a", (2, 3)), Span("b", None)]),
        {},
    )
    back = restored(Tree, json.loads(json.dumps(stored(tree, "tree", tensors))), tensors)
    assert sorted(tensors) == ["tree.parts.0.values", "tree.parts.0.weight"]
    assert (back.parts[1], back.spans, type(back.spans[0])) == (tree.parts[1], tree.spans, Span)
    np.testing.assert_array_equal(back.parts[0].values, leaf.values, strict=True)
    torch.testing.assert_close(back.parts[0].weight, leaf.weight)
