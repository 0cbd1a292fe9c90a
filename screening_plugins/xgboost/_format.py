"""XGBoost's JSON model format: grown trees are read from it, and screened trees written to it."""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import xgboost

from screening_plugins.core._tree import LEAF, Tree
from screening_plugins.hosts._screener import Decision
from screening_plugins.hosts._trees import GrownTree
from screening_plugins.xgboost._settings import PLAIN_OBJECTIVE

NO_PARENT = 2**31 - 1
DELETED = 2**31 - 1  # the split index of a node that the exact method pruned


class SavedTree(NamedTuple):
    output: int
    text: str  # a JSON object without its "id", which is its place in whichever model holds it


Round = list[SavedTree]


@dataclass(frozen=True)
class XGBoostTree(GrownTree):
    fields: dict[str, Any]
    host_nodes: np.ndarray  # each node's index in `fields`
    rate: float  # from an inner node's weight to its step

    def screened(self, decision: Decision) -> SavedTree:
        tree, origin = self.tree.pruned(decision.keep)
        is_split, nodes = decision.keep[origin], self.host_nodes[origin]
        step = decision.step[origin].astype(np.float32).astype(float)
        parents = np.full(len(tree), NO_PARENT)
        parents[tree.left[is_split]] = parents[tree.right[is_split]] = tree.splits
        arrays = {
            "left_children": tree.left,
            "right_children": tree.right,
            "parents": parents,
            "sum_hessian": self.hessian[origin],
            "loss_changes": np.where(is_split, self.gain[origin], 0),
            "base_weights": np.where(is_split, step / (self.rate or 1), step),
            "split_conditions": np.where(is_split, np.array(self.fields["split_conditions"])[nodes], step),
        }
        for name in "split_indices", "split_type", "default_left":
            arrays[name] = np.array(self.fields[name])[nodes] * is_split
        fields: dict[str, Any] = {name: array.tolist() for name, array in arrays.items()}
        fields["tree_param"] = self.fields["tree_param"] | {"num_nodes": str(len(tree)), "num_deleted": "0"}
        return SavedTree(self.output, json.dumps(fields | self._categories(nodes, is_split)))

    def _categories(self, nodes: np.ndarray, is_split: np.ndarray) -> dict[str, list[int]]:
        """The category sets of the splits that stay, renumbered."""
        names = "categories_nodes", "categories_segments", "categories_sizes"
        sets = {
            node: self.fields["categories"][start : start + size]
            for node, start, size in zip(*(self.fields[name] for name in names), strict=True)
        }
        kept = {new: sets[old] for new, old in enumerate(nodes.tolist()) if old in sets and is_split[new]}
        sizes = [len(members) for members in kept.values()]
        columns = list(kept), [0, *accumulate(sizes)][:-1], sizes
        members = [category for members in kept.values() for category in members]
        return dict(zip(names, columns, strict=True), categories=members)


def _read_tree(fields: dict[str, Any], output: int, rate: float, scale: float) -> XGBoostTree:
    left, right = (np.array(fields[name], np.int32) for name in ("left_children", "right_children"))
    alive = np.array(fields["split_indices"]) != DELETED
    tree, nodes = Tree(left, right).pruned(alive & (left != LEAF))
    # Only a leaf's recorded value includes the learning rate. The host multiplies in single precision.
    inner = np.array(fields["base_weights"], np.float32) * np.float32(rate)
    step = np.where(left == LEAF, np.array(fields["split_conditions"], np.float32), inner).astype(float)
    gain, hessian = (np.array(fields[name], float)[nodes] for name in ("loss_changes", "sum_hessian"))
    return XGBoostTree(tree, output, gain / scale**2, hessian, step[nodes] / scale, fields, nodes, rate)


class Model:
    """A booster's saved model, from which others with different trees can be written."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._document = json.loads(booster.save_raw("json"))
        ensemble = self._ensemble
        self._trees, ensemble["trees"] = ensemble["trees"], []
        self._outputs, self._round_starts = ensemble["tree_info"], ensemble["iteration_indptr"]
        # Otherwise the host would estimate the base score anew whenever it holds no trees.
        self._parameters["boost_from_average"] = "0"

    @property
    def _ensemble(self) -> dict[str, Any]:
        return self._document["learner"]["gradient_booster"]["model"]

    @property
    def _parameters(self) -> dict[str, str]:
        return self._document["learner"]["learner_model_param"]

    @property
    def n_outputs(self) -> int:
        return max(int(self._parameters["num_class"]), int(self._parameters["num_target"]))

    def grown_trees(self, learning_rate: float, scale: float = 1) -> list[XGBoostTree]:
        """The trees of a one-round model, in true units if they were grown on gradients times `scale`."""
        rate = learning_rate / int(self._ensemble["gbtree_model_param"]["num_parallel_tree"])
        return [_read_tree(*pair, rate, scale) for pair in zip(self._trees, self._outputs, strict=True)]

    def rounds(self) -> Iterator[Round]:
        for start, stop in pairwise(self._round_starts):
            yield [
                SavedTree(output, json.dumps({name: value for name, value in fields.items() if name != "id"}))
                for fields, output in zip(self._trees[start:stop], self._outputs[start:stop], strict=True)
            ]

    def at_zero_margin(self) -> "Model":
        """The same features and outputs, with no link and a base score of zero."""
        model = copy.copy(self)
        model._document = copy.deepcopy(self._document)
        model._document["learner"]["objective"] = PLAIN_OBJECTIVE
        model._parameters["base_score"] = json.dumps([0.0] * self.n_outputs)
        return model

    def write(self, rounds: Sequence[Round], attributes: dict[str, str] | None = None) -> bytearray:
        trees = [tree for trees in rounds for tree in trees]
        self._document["learner"]["attributes"] = attributes or {}
        self._ensemble["gbtree_model_param"]["num_trees"] = str(len(trees))
        self._ensemble["tree_info"] = [tree.output for tree in trees]
        self._ensemble["iteration_indptr"] = [0, *accumulate(map(len, rounds))]
        # Each tree was encoded once, when it was screened. Inside a string these quotes would be escaped.
        body = ",".join(f'{{"id":{place},{tree.text[1:]}' for place, tree in enumerate(trees))
        text = json.dumps(self._document, ensure_ascii=False)
        return bytearray(text.replace('"trees": []', f'"trees": [{body}]', 1), "utf-8")


def load(booster: xgboost.Booster, model: bytearray, config: str) -> xgboost.Booster:
    """Replace a booster's model. Loading one resets the training parameters, so they are loaded after it."""
    booster.load_model(model)
    booster.load_config(config)
    return booster
