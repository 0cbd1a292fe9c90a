"""XGBoost's configuration: what is refused, and its objectives in our terms.

Everything is read from `save_config`, where the host has already resolved aliases and defaults.
"""

import json
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from screening_plugins import losses
from screening_plugins.callbacks._callback import release
from screening_plugins.callbacks._rows import BuiltInObjective
from screening_plugins.callbacks._screener import refuse, refuse_unless_literal
from screening_plugins.native._common import count_threads

RELEASE = release(xgboost.__version__)
# Before 3.4 these replace each leaf by a quantile of its residuals once the tree is grown.
LEAF_REFRESHING = ("reg:absoluteerror", "reg:quantileerror")
LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")
PLAIN_OBJECTIVE: dict[str, Any] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}


def refuse_dart() -> ValueError:
    setting = "booster='dart' (rate_drop, one_drop)"
    return refuse(setting, "it rescales earlier trees", "Use booster='gbtree' without dropout")


class Settings:
    def __init__(self, booster: xgboost.Booster) -> None:
        self.text = booster.save_config()
        self._learner = json.loads(self.text)["learner"]
        self._booster = self._learner["gradient_booster"]
        self._objective = self._learner["objective"]
        self.tree: dict[str, str] = self._booster.get("tree_train_param", {})
        self.seed = int(self._learner["generic_param"]["seed"])
        self.n_threads = count_threads(max(int(self._learner["generic_param"]["nthread"]), 0) or None)

    @property
    def learning_rate(self) -> float:
        return float(np.float32(self.tree["eta"]))

    @property
    def depth_and_leaves(self) -> tuple[int, int]:
        return int(self.tree["max_depth"]), int(self.tree["max_leaves"])

    @property
    def monotone(self) -> bool:
        return re.search("[1-9]", self.tree["monotone_constraints"]) is not None

    @property
    def plain_l2(self) -> float | None:
        shaped = any(float(self.tree[name]) for name in ("alpha", "max_delta_step"))
        return None if shaped else float(self.tree["lambda"])

    @property
    def uses_bins(self) -> bool:
        return "colmaker" not in self._booster["gbtree_train_param"]["updater"]

    def check(self, reads_rows: bool) -> None:
        """Refuse what cannot be screened correctly."""
        general = self._learner["learner_train_param"]
        if general["booster"] == "gblinear":
            raise refuse("booster='gblinear'", "it grows no trees", "Use booster='gbtree'")
        # From 3.4 dart is a setting of gbtree.
        dropout = self._booster.get("dart_train_param", {})
        if general["booster"] == "dart" or any(
            float(dropout.get(name, 0)) for name in ("rate_drop", "one_drop")
        ):
            raise refuse_dart()
        if general["multi_strategy"] != "one_output_per_tree":
            setting = "multi_strategy='multi_output_tree'"
            raise refuse(setting, "its trees have vector leaves", "Use multi_strategy='one_output_per_tree'")
        # The configuration always gives process_type as "default".
        if "grow_" not in (updater := self._booster["gbtree_train_param"]["updater"]):
            setting = f"process_type='update' (updater='{updater}')"
            raise refuse(setting, "it grows no new trees", "Leave process_type and updater at their defaults")
        if self._parameter("lambdarank_unbiased", 0):
            raise refuse("lambdarank_unbiased", "its position biases are lost between rounds", "Turn it off")
        if reads_rows and self.tree["sampling_method"] != "uniform" and float(self.tree["subsample"]) < 1:
            setting = "sampling_method='gradient_based'"
            raise refuse_unless_literal(
                setting, "it draws its own uniform bag", "Use sampling_method='uniform'"
            )

    def check_objective(self, reads_rows: bool) -> None:
        """Refuse a built-in objective. This does not apply when a custom one replaces it."""
        name = self._objective["name"]
        if name in LEAF_REFRESHING and RELEASE < (3, 4):
            reason = "this XGBoost refits the leaves after it grows a tree"
            raise refuse(f"objective='{name}'", reason, "Use 'reg:pseudohubererror'")
        if reads_rows and self._loss() is None:
            reason = "it needs each row's gradient, which XGBoost does not give out"
            raise refuse_unless_literal(f"objective='{name}'", reason, "Pass the loss as a custom objective")

    def built_in_objective(self, labels: np.ndarray, weights: np.ndarray | None) -> BuiltInObjective:
        """`labels` has a row for each target."""
        loss = self._loss()
        assert loss is not None, "check_objective comes first"
        if RELEASE >= (3, 5):
            loss = replace(loss, hessian_scale=1, bounded=True)
        if (positive_weight := self._parameter("scale_pos_weight", 1)) != 1:
            weights = np.where(labels == 1, np.float32(positive_weight), 1) * (
                1 if weights is None else weights
            )
        return BuiltInObjective(loss, labels, weights)

    def for_given_gradients(self, scale: float, rate: float) -> str:
        """The configuration of a booster that samples no rows, and is given gradients times `scale`."""
        config = json.loads(self.text)
        learner = config["learner"]
        learner.update(objective=PLAIN_OBJECTIVE, metrics=[])
        learner["learner_train_param"]["objective"] = PLAIN_OBJECTIVE["name"]
        learner["generic_param"]["seed_per_iteration"] = "0"
        tree = learner["gradient_booster"]["tree_train_param"]
        # A bag that the user did not ask for must not make their least leaf any harder to reach.
        tree["min_child_weight"] = f"{float(tree['min_child_weight']) * rate / float(tree['subsample']):.9g}"
        tree["subsample"] = "1"
        for name, power in (
            ("alpha", 1),
            ("reg_alpha", 1),
            ("max_delta_step", 1),
            ("gamma", 2),
            ("min_split_loss", 2),
        ):
            tree[name] = f"{min(float(tree[name]) * scale**power, 1e38):.9g}"
        return json.dumps(config)

    def _parameter(self, name: str, default: float) -> float:
        """An objective keeps its parameters in one group, whose name varies."""
        groups = (group for group in self._objective.values() if isinstance(group, dict))
        return next((float(group[name]) for group in groups if name in group), default)

    def _loss(self) -> losses.Loss | None:
        match self._objective["name"]:
            case "reg:squarederror":
                return losses.SquaredError()
            case name if name in LOGISTIC:
                return losses.Logistic()
            case "multi:softprob" | "multi:softmax":
                return losses.Softmax(n_outputs=int(self._parameter("num_class", 0)), hessian_scale=2)
            case "count:poisson":
                return losses.Poisson(hessian_scale=math.exp(self._parameter("max_delta_step", 0)))
            case "reg:gamma":
                return losses.Gamma()
            case "reg:tweedie":
                return losses.Tweedie(parameter=self._parameter("tweedie_variance_power", 1.5))
            case "reg:pseudohubererror":
                return losses.PseudoHuber(parameter=self._parameter("huber_slope", 1))
        return None
