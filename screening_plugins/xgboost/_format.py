"""XGBoost's binary model format: a booster's saved model, with other trees put in."""

import copy
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import xgboost

from screening_plugins.hosts._forest import Decision
from screening_plugins.xgboost._host import save
from screening_plugins.xgboost._settings import XGBoostSettings
from screening_plugins.xgboost._trees import Fields, XGBoostForest, screened
from screening_plugins.xgboost._ubjson import Encoded, decode, encode

# How each tree begins, since members are sorted by name. No feature name holds its zero bytes.
TREE_OPENING = encode({"base_weights": Encoded()})[:-1]
BATCH_NODES = 2**14

# For each tree: its output, and all but its "id", which is its place in whichever model holds it.
Round = list[tuple[int, bytes]]


def saved_tree(tree: Fields) -> bytes:
    return encode({name: value for name, value in tree.items() if name != "id"})


def saved_round(trees: list[Fields], n_outputs: int) -> Round:
    return [(place * n_outputs // len(trees), saved_tree(tree)) for place, tree in enumerate(trees)]


class Rounds:
    """The screened rounds. Many are written at little more than the cost of one, so they wait in a batch."""

    def __init__(self, written: list[Round]) -> None:
        self._written = list(written)
        self._waiting: list[tuple[XGBoostForest, Decision]] = []

    def __len__(self) -> int:
        return len(self._written) + len(self._waiting)

    def append(self, forest: Any, decision: Decision) -> None:
        self._waiting.append((forest, decision))
        if len(self._waiting) * max(len(forest.step), 256) > BATCH_NODES:
            self._write()

    def since(self, first: int) -> list[Round]:
        if self._waiting:
            self._write()
        return self._written[first:]

    def _write(self) -> None:
        trees = iter(screened(self._waiting))
        for forest, _ in self._waiting:
            self._written.append(saved_round(list(islice(trees, forest.n_trees)), forest.n_outputs))
        self._waiting.clear()


class SavedModel:
    """A booster's saved model, from which others with different trees can be written."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._document = decode(bytes(booster.save_raw("ubj")))[0]
        learner, parameters = self._learner, self._learner["learner_model_param"]
        # Otherwise the host would estimate the base score anew whenever it holds no trees.
        parameters["boost_from_average"] = "0"
        self.n_outputs = max(int(parameters["num_class"]), int(parameters["num_target"]))
        # These are long on a wide table, and the same in every model.
        for group, name in (learner, "feature_names"), (learner, "feature_types"), (self._ensemble, "cats"):
            if name in group:
                group[name] = Encoded(encode(group[name]))

    @property
    def _learner(self) -> dict[str, Any]:
        return self._document["learner"]

    @property
    def _ensemble(self) -> dict[str, Any]:
        return self._learner["gradient_booster"]["model"]

    def last_round(
        self, booster: xgboost.Booster, settings: XGBoostSettings, scale: float = 1
    ) -> XGBoostForest:
        """The newest trees of a booster like this model's."""
        data, trees, stop = save(booster), [], None
        for _ in range(self.n_outputs * int(self._ensemble["gbtree_model_param"]["num_parallel_tree"])):
            start = data.rindex(TREE_OPENING, 0, stop)
            trees.append(decode(data[start:stop])[0])
            stop = start
        return XGBoostForest(trees[::-1], self.n_outputs, settings, scale)

    def rounds(self) -> list[Round]:
        trees = list(zip(self._ensemble["tree_info"], map(saved_tree, self._ensemble["trees"]), strict=True))
        return [trees[start:stop] for start, stop in pairwise(self._ensemble["iteration_indptr"])]

    def for_growing(self, objective: dict[str, Any]) -> "SavedModel":
        """This model with no link and a base score of zero. Names would only slow down saving it."""
        model = copy.deepcopy(self)
        model._learner.update(objective=objective, feature_names=[], feature_types=[])
        model._learner["learner_model_param"]["base_score"] = str([0.0] * self.n_outputs)
        return model

    def forget_categories(self) -> None:
        """The predictor then takes a matrix's own codes, as the updater does, and recodes nothing."""
        none = np.zeros(0, ">i4")
        self._ensemble["cats"] = {"enc": [], "feature_segments": none, "sorted_idx": none}

    def write(self, rounds: Sequence[Round]) -> bytearray:
        trees = [tree for trees in rounds for tree in trees]
        self._learner["attributes"] = {}
        self._ensemble["gbtree_model_param"]["num_trees"] = str(len(trees))
        self._ensemble.update(
            trees=[Encoded(encode({"id": place})[:-1] + tree[1:]) for place, (_, tree) in enumerate(trees)],
            tree_info=[output for output, _ in trees],
            iteration_indptr=list(accumulate(map(len, rounds), initial=0)),
        )
        return bytearray(encode(self._document))
