"""LightGBM's text model format: grown trees are read from it, and screened trees written to it.

LightGBM numbers splits and leaves apart. Here the splits come first, then the leaves.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, count, pairwise
from typing import TypeVar

import numpy as np

from screening_plugins.hosts._fit import HISTORY_KEY
from screening_plugins.hosts._forest import Decision, RoundTrees
from screening_plugins.trees._tree import LEAF

T = TypeVar("T")

CATEGORICAL = 1  # a bit of decision_type
SPLIT_FIELDS = ("split_feature", "split_gain", "threshold", "decision_type")
END_OF_PARAMETERS = "\nend of parameters"
# Stands for a round in which the host found no split, and so kept no tree.
EMPTY_TREE = "num_leaves=1\nleaf_value=0\nshrinkage=1\n"


class _Tree:
    """One tree's text. Most of its words are copied and never read."""

    def __init__(self, text: str) -> None:
        self._fields = dict(line.split("=") for line in text.splitlines())
        self.n_splits = int(self._fields["num_leaves"]) - 1
        self.left, self.right = self._children("left_child"), self._children("right_child")

    def words(self, name: str) -> list[str]:
        return self._fields.get(name, "").split()

    def node_words(self, name: str) -> list[str]:
        """The value, weight or count of each node. A tree without splits may leave these empty."""
        return self.words(f"internal_{name}") + self.words(f"leaf_{name}") or ["0"]

    def _children(self, name: str) -> list[int]:
        nodes = [child if child >= 0 else self.n_splits + ~child for child in map(int, self.words(name))]
        return nodes + [LEAF] * (self.n_splits + 1)

    def screened(self, keep: list[bool], step: list[float], has_bias: bool) -> str:
        splits = [node for node in range(self.n_splits) if keep[node]]
        left, right = _pick(self.left, splits), _pick(self.right, splits)
        leaves = sorted(set(left + right or [0]).difference(splits))
        numbers = dict(zip(splits + leaves, map(str, chain(range(len(splits)), count(-1, -1))), strict=False))
        weights, counts = self.node_words("weight"), self.node_words("count")
        fields = {"num_leaves": [str(len(leaves))], "num_cat": ["0"]}
        fields |= {name: _pick(self.words(name), splits) for name in SPLIT_FIELDS}
        fields["left_child"] = [numbers[node] for node in left]
        fields["right_child"] = [numbers[node] for node in right]
        # The host too writes all the digits of a leaf's value, and six of a split's.
        for kind, nodes, style in ("leaf", leaves, "%.17g"), ("internal", splits, "%g"):
            fields[f"{kind}_value"] = [style % step[node] for node in nodes]
            fields[f"{kind}_weight"], fields[f"{kind}_count"] = _pick(weights, nodes), _pick(counts, nodes)
        if "cat_boundaries" in self._fields:
            self._keep_categories(fields)
        fields |= {"is_linear": ["0"], "shrinkage": ["1"] if has_bias else self.words("shrinkage")}
        return "".join([f"{name}={' '.join(words)}\n" for name, words in fields.items()])

    def _keep_categories(self, fields: dict[str, list[str]]) -> None:
        """Add the bit sets of the categorical splits that stay. Their thresholds number the sets."""
        bounds, bits = list(map(int, self.words("cat_boundaries"))), self.words("cat_threshold")
        thresholds = fields["threshold"]
        sets: list[list[str]] = []
        for place, kind in enumerate(fields["decision_type"]):
            if int(kind) & CATEGORICAL:
                number, thresholds[place] = int(thresholds[place]), str(len(sets))
                sets.append(bits[bounds[number] : bounds[number + 1]])
        if sets:
            fields["num_cat"] = [str(len(sets))]
            fields["cat_boundaries"] = list(map(str, accumulate(map(len, sets), initial=0)))
            fields["cat_threshold"] = list(chain(*sets))


def _pick(items: Sequence[T], places: list[int]) -> list[T]:
    return [items[place] for place in places]


def _numbers(lists: Iterable[list[str]]) -> np.ndarray:
    return np.fromiter(map(float, chain(*lists)), float)


class LightGBMForest(RoundTrees):
    def __init__(self, texts: Sequence[str]) -> None:
        self._trees = trees = list(map(_Tree, texts))
        starts = list(accumulate((len(tree.left) for tree in trees), initial=0))
        children = np.fromiter(
            chain(*(tree.left for tree in trees), *(tree.right for tree in trees)), np.int32
        )
        gain = np.zeros(starts[-1])
        gain[children[: len(gain)] != LEAF] = _numbers(tree.words("split_gain") for tree in trees)
        super().__init__(len(trees), starts, children.reshape(2, -1), gain, self._column("value"))

    def _column(self, name: str) -> np.ndarray:
        return _numbers(tree.node_words(name) for tree in self._trees)

    def hessian(self) -> np.ndarray:
        return self._column("weight")

    def at_leaves(self, values: np.ndarray) -> list[np.ndarray]:
        """For each tree, its leaves' part of an array over the nodes."""
        return [values[(start + stop) // 2 : stop] for start, stop in pairwise(self.starts)]

    def describe_splits(self, directions: np.ndarray, category_penalties: np.ndarray) -> None:
        """Look up each feature's monotone constraint, and what a split on it adds to the L2 penalty."""
        splits = np.flatnonzero(self.children[0] != LEAF)
        features = _numbers(tree.words("split_feature") for tree in self._trees).astype(np.intp)
        if directions.any():
            self.directions = np.zeros(len(self.step), np.int8)
            self.directions[splits] = directions[features]
        if category_penalties.any():
            roots = np.repeat(self.starts[:-1], [tree.n_splits for tree in self._trees])
            self.penalties = np.zeros(len(self.step))
            self.penalties[roots + self.children[:, splits]] = category_penalties[features]

    def restore_digits(self, dump: str) -> None:
        """The text has six digits of a split's value, too few if it becomes a leaf. The dump has all."""
        dump = dump[dump.rindex('"tree_info":') :]
        roots = np.repeat(self.starts[:-1], [tree.n_splits for tree in self._trees])
        places = np.array(re.findall(r'"split_index":(\d+)', dump), int)
        self.step[roots + places] = _numbers([re.findall(r'"internal_value":([^,]+)', dump)])

    def screened(self, decision: Decision, bias: np.ndarray | None = None) -> list[str]:
        """Each tree's text after screening, with its output's `bias` added to every node."""
        step = decision.step if bias is None else decision.step + np.repeat(bias, np.diff(self.starts))
        keeps, steps = decision.keep.tolist(), step.tolist()
        return [
            tree.screened(keeps[start:stop], steps[start:stop], bias is not None)
            for tree, (start, stop) in zip(self._trees, pairwise(self.starts), strict=True)
        ]


def tree_texts(model: str) -> list[str]:
    body = model[model.index("\ntree_sizes=") : model.index("\nend of trees")]
    return [text.strip() + "\n" for text in re.split(r"\nTree=\d+\n", body)[1:]]


def count_splits(model: str) -> int:
    return sum(int(leaves) - 1 for leaves in re.findall(r"\nTree=\d+\nnum_leaves=(\d+)", model))


def write_model(template: str, trees: Sequence[str], history: str) -> str:
    """The model text `template`, with these trees in place of its own."""
    head = template[: template.index("\ntree_sizes=")]
    parameters = template[template.rindex("\nparameters:\n") : template.rindex(END_OF_PARAMETERS)]
    blocks = [f"Tree={place}\n{text}\n\n" for place, text in enumerate(trees)]
    sizes = " ".join(str(len(block)) for block in blocks)
    # LightGBM carries the parameter lines through every load and save, and skips one whose value is empty.
    note = f"[{HISTORY_KEY} {history}: ]\n"
    ending = f"end of trees\n{parameters}{note}{END_OF_PARAMETERS}\n"
    return f"{head}\ntree_sizes={sizes}\n\n{''.join(blocks)}{ending}"


def read_history(model: str) -> str | None:
    found = re.search(rf"^\[{HISTORY_KEY} (.*): \]$", model, re.MULTILINE)
    return found[1] if found else None
