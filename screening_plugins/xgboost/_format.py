"""XGBoost's binary model format: grown trees are read from it, and screened trees written to it."""

import copy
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
from screening_plugins.xgboost._ubjson import Encoded, decode, encode

NO_PARENT = 2**31 - 1
DELETED = 2**31 - 1  # the split index of a node that the exact method pruned
# How each tree begins, since members are sorted by name. No feature name holds its zero bytes.
TREE_OPENING = encode({"base_weights": Encoded()})[:-1]


class SavedTree(NamedTuple):
    output: int
    encoded: bytes  # all but its "id", which is its place in whichever model holds it


Round = list[SavedTree]


@dataclass(frozen=True)
class XGBoostTree(GrownTree):
    fields: dict[str, Any]
    host_nodes: np.ndarray  # each node's index in `fields`
    rate: float  # from an inner node's weight to its step

    def as_grown(self) -> SavedTree:
        return _saved(self.output, self.fields)

    def screened(self, decision: Decision) -> SavedTree:
        tree, origin = self.tree.pruned(decision.keep)
        is_split, nodes, step = decision.keep[origin], self.host_nodes[origin], decision.step[origin]
        parents = np.full(len(tree), NO_PARENT)
        parents[tree.left[is_split]] = parents[tree.right[is_split]] = tree.splits
        arrays = {
            "left_children": tree.left,
            "right_children": tree.right,
            "parents": parents,
            "sum_hessian": self.hessian[origin],
            "loss_changes": self.gain[origin] * is_split,
            "base_weights": np.where(is_split, step / (self.rate or 1), step),
            "split_conditions": np.where(is_split, self.fields["split_conditions"][nodes], step),
        }
        for name in "split_indices", "split_type", "default_left":
            arrays[name] = self.fields[name][nodes] * is_split
        if len(self.fields["categories_nodes"]):
            arrays |= self._categories(nodes, is_split)
        fields = self.fields | {name: array.astype(self.fields[name].dtype) for name, array in arrays.items()}
        fields["tree_param"] = fields["tree_param"] | {"num_nodes": str(len(tree)), "num_deleted": "0"}
        return _saved(self.output, fields)

    def _categories(self, nodes: np.ndarray, is_split: np.ndarray) -> dict[str, np.ndarray]:
        """The category sets of the splits that stay, renumbered."""
        owners, sizes = self.fields["categories_nodes"], self.fields["categories_sizes"]
        new_owners = np.searchsorted(nodes, owners)
        stays = np.isin(owners, nodes[is_split])
        return {
            "categories": self.fields["categories"][np.repeat(stays, sizes)],
            "categories_nodes": new_owners[stays],
            "categories_segments": np.cumsum(sizes[stays]) - sizes[stays],
            "categories_sizes": sizes[stays],
        }


def _saved(output: int, fields: dict[str, Any]) -> SavedTree:
    return SavedTree(output, encode({name: value for name, value in fields.items() if name != "id"}))


def _read_tree(fields: dict[str, Any], output: int, rate: float, scale: float) -> XGBoostTree:
    tree = Tree(fields["left_children"].astype(np.int32), fields["right_children"].astype(np.int32))
    is_split, nodes = tree.left != LEAF, np.arange(len(tree))
    if fields["tree_param"]["num_deleted"] != "0":
        tree, nodes = tree.pruned(is_split & (fields["split_indices"] != DELETED))
    # Only a leaf's recorded value includes the learning rate. The host multiplies in single precision.
    step = np.where(is_split, fields["base_weights"] * np.float32(rate), fields["split_conditions"])
    columns = fields["loss_changes"], fields["sum_hessian"], step
    gain, hessian, step = (column[nodes].astype(float) for column in columns)
    return XGBoostTree(tree, output, gain / scale**2, hessian, step / scale, fields, nodes, rate)


class Model:
    """A booster's saved model, from which others with different trees can be written."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._document = decode(bytes(booster.save_raw("ubj")))[0]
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

    def last_round(
        self, booster: xgboost.Booster, learning_rate: float, scale: float = 1
    ) -> list[XGBoostTree]:
        """A like booster's newest trees, in true units if they were grown on gradients times `scale`."""
        n_parallel = int(self._ensemble["gbtree_model_param"]["num_parallel_tree"])
        data, trees = bytes(booster.save_raw("ubj")), []
        start = len(data)
        for place in reversed(range(self.n_outputs * n_parallel)):
            start = data.rindex(TREE_OPENING, 0, start)
            trees.append(
                _read_tree(decode(data, start)[0], place // n_parallel, learning_rate / n_parallel, scale)
            )
        return trees[::-1]

    def rounds(self) -> Iterator[Round]:
        trees, outputs = self._ensemble["trees"], self._ensemble["tree_info"]
        for start, stop in pairwise(self._ensemble["iteration_indptr"]):
            yield list(map(_saved, outputs[start:stop], trees[start:stop]))

    def at_zero_margin(self) -> "Model":
        """The same features and outputs, with no link and a base score of zero."""
        model = copy.deepcopy(self)
        model._document["learner"]["objective"] = PLAIN_OBJECTIVE
        model._parameters["base_score"] = str([0.0] * self.n_outputs)
        return model

    def write(self, rounds: Sequence[Round]) -> bytearray:
        trees = [tree for trees in rounds for tree in trees]
        self._document["learner"]["attributes"] = {}
        self._ensemble["gbtree_model_param"]["num_trees"] = str(len(trees))
        self._ensemble.update(
            trees=[
                Encoded(encode({"id": place})[:-1] + tree.encoded[1:]) for place, tree in enumerate(trees)
            ],
            tree_info=[tree.output for tree in trees],
            iteration_indptr=[0, *accumulate(map(len, rounds))],
        )
        return bytearray(encode(self._document))


def load(booster: xgboost.Booster, model: bytearray, config: str) -> xgboost.Booster:
    """Replace a booster's model. Loading one resets the training parameters, so they are loaded after it."""
    booster.load_model(model)
    booster.load_config(config)
    return booster
