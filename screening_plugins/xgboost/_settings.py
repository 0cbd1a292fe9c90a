"""XGBoost's configuration: what limits screening, and its objectives in our terms.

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
from screening_plugins.hosts._rows import BuiltInObjective
from screening_plugins.hosts._settings import Access, Obstacle, refuse
from screening_plugins.native._common import count_threads
from screening_plugins.xgboost._host import BOUNDS_HESSIANS, REFITS_QUANTILE_LEAVES

LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")
# Objectives without a link, for a booster that is given its gradients. Under the first, `approx` takes the
# hessians to be constant and sketches the columns once; under the second it does so in each round.
SQUARED_ERROR: dict[str, Any] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
PSEUDO_HUBER: dict[str, Any] = {"name": "reg:pseudohubererror", "pseudo_huber_param": {"huber_slope": "1"}}
# The penalties and limits, each with the power of the gradients' unit that it is in.
_GRADIENT_POWERS = {"alpha": 1, "reg_alpha": 1, "max_delta_step": 1, "gamma": 2, "min_split_loss": 2}


class XGBoostSettings:
    """Making one refuses what no rule can work with."""

    host = "xgboost"

    def __init__(self, booster: xgboost.Booster) -> None:
        self.text = booster.save_config()
        learner = json.loads(self.text)["learner"]
        self.general, self._general_booster = learner["generic_param"], learner["learner_train_param"]
        if self._general_booster["booster"] == "gblinear":
            raise refuse("booster='gblinear'", "it grows no trees", "Use booster='gbtree'")
        self.general.pop("rng_state", None)
        # Before 3.4 dart wraps gbtree, and from then on is a setting of it.
        outer = learner["gradient_booster"]
        self._dropout, self._booster = outer.get("dart_train_param", {}), outer.get("gbtree", outer)
        self._objective, self._metrics = learner["objective"], learner["metrics"]
        self.tree: dict[str, str] = self._booster["tree_train_param"]
        self._updaters = self._booster["gbtree_train_param"]["updater"]
        self.named_updater = self._updaters if self._booster["specified_updater"] else None
        self.n_outputs = max(
            int(learner["learner_model_param"][name]) for name in ("num_class", "num_target")
        )
        self.n_threads = count_threads(max(int(self.general["nthread"]), 0) or None)
        self.seed, self.subsample = int(self.general["seed"]), float(self.tree["subsample"])
        self.learning_rate = float(np.float32(self.tree["eta"]))
        # Each feature's monotone constraint, and then 0 for any further features.
        self.directions = np.array([*re.findall(r"-?\d+", self.tree["monotone_constraints"]), 0], np.int8)

        # The configuration always gives process_type as "default".
        if "grow_" not in self._updaters:
            setting = f"process_type='update' (updater='{self._updaters}')"
            raise refuse(setting, "it grows no new trees", "Leave process_type and updater at their defaults")
        if self.subsample == 0:
            raise refuse("subsample=0", "no tree would have a row to grow on", "Give a share above 0")

    def __eq__(self, other: object) -> bool:
        names = "general", "tree", "_updaters", "_dropout", "_objective", "_metrics"
        return all(getattr(self, name) == getattr(other, name, None) for name in names)

    @property
    def most_leaves(self) -> int:
        return min(int(self.tree["max_leaves"]) or 2**31, 2 ** (int(self.tree["max_depth"]) or 31))

    @property
    def task(self) -> str:
        name = self._objective["name"]
        kinds = {"binary": "classes", "multi": "classes", "survival": "survival"}
        return "probabilities" if name == "reg:logistic" else kinds.get(name.partition(":")[0], "values")

    def predict(self, margins: np.ndarray) -> np.ndarray:
        return margins if (loss := self.loss) is None else loss.inverse_link(margins)

    @property
    def max_delta_step(self) -> float:
        return float(self.tree["max_delta_step"]) or math.inf

    @property
    def plain_l2(self) -> float | None:
        """A refit obeys `max_delta_step` through the rule's own limit, but knows no L1 penalty."""
        return None if float(self.tree["alpha"]) else float(self.tree["lambda"])

    @property
    def uses_bins(self) -> bool:
        return "colmaker" not in self._updaters

    @property
    def sketches(self) -> bool:
        """Whether the tree method is `approx`."""
        return "grow_histmaker" in self._updaters or "approx" in self._updaters

    @property
    def refits_leaves(self) -> bool:
        return REFITS_QUANTILE_LEAVES and self._has_stand_ins

    @property
    def _has_stand_ins(self) -> bool:
        """Whether the loss has no curvature, so that our derivatives for it are not the host's."""
        return self._objective["name"] in ("reg:absoluteerror", "reg:quantileerror")

    @property
    def objective_parameters(self) -> dict[str, str]:
        """An objective keeps its parameters in one group, whose name varies."""
        groups = [group for group in self._objective.values() if isinstance(group, dict)]
        return {"objective": self._objective["name"]} | (groups[0] if groups else {})

    @property
    def grower_objective(self) -> dict[str, Any]:
        is_constant = self._objective["name"] == "reg:squarederror"
        return PSEUDO_HUBER if self.sketches and not is_constant else SQUARED_ERROR

    def obstacles(self, custom_objective: bool) -> list[Obstacle]:
        general, sampled = self._general_booster, self.subsample < 1
        dropout = any(float(self._dropout.get(name, 0)) for name in ("rate_drop", "one_drop"))
        to_any_edit = [
            (general["booster"] == "dart" or dropout, "booster='dart'", "it rescales earlier trees"),
            (general["multi_strategy"] != "one_output_per_tree", "multi_strategy", "leaves hold vectors"),
            (self._parameter("lambdarank_unbiased", 0), "lambdarank_unbiased", "its biases would be lost"),
        ]
        found = [
            Obstacle(Access.NONE, setting, reason, "Leave it at its default")
            for holds, setting, reason in to_any_edit
            if holds
        ]
        if not custom_objective and (self.loss is None or self._has_stand_ins):
            setting, way_out = f"objective='{self._objective['name']}'", "Pass the loss as a custom objective"
            reason = "XGBoost does not give out its gradients"
            # These penalties are in the unit of the host's own gradients.
            may_stand_in = self.loss and not any(float(self.tree[name]) for name in ("alpha", "gamma"))
            found.append(Obstacle(Access.TREES, setting, reason, way_out, "learned" if may_stand_in else ""))
        if sampled and self.tree["sampling_method"] != "uniform":
            setting, way_out = "sampling_method='gradient_based'", "Use sampling_method='uniform'"
            found.append(Obstacle(Access.TREES, setting, "the rule draws its own uniform bag", way_out))
        if sampled and int(self._booster["gbtree_model_param"]["num_parallel_tree"]) > 1:
            setting, reason = "num_parallel_tree and subsample", "each parallel tree is due a bag of its own"
            found.append(Obstacle(Access.TREES, setting, reason, "Leave one at its default", "fixed"))
        return found

    def built_in_objective(self, labels: np.ndarray, weights: np.ndarray | None) -> BuiltInObjective:
        """`labels` has a row for each target."""
        loss = self.loss
        assert loss is not None, "an obstacle otherwise"
        if BOUNDS_HESSIANS:
            loss = replace(loss, hessian_scale=1, bounded=True)
        if (positive_weight := self._parameter("scale_pos_weight", 1)) != 1:
            by_class = np.where(labels == 1, np.float32(positive_weight), 1)
            weights = by_class if weights is None else by_class * weights
        if loss.is_stacked:
            labels = np.broadcast_to(labels, (loss.n_outputs, labels.shape[1]))
        return BuiltInObjective(loss, labels, weights)

    def for_given_gradients(self, scale: float, **changes: float) -> str:
        """The configuration of a booster that samples no rows, and is given gradients times `scale`."""
        config = json.loads(self.text)
        learner = config["learner"]
        learner.update(objective=self.grower_objective, metrics=[])
        learner["learner_train_param"]["objective"] = self.grower_objective["name"]
        learner["generic_param"]["seed_per_iteration"] = "0"
        tree = learner["gradient_booster"]["tree_train_param"]
        tree["subsample"] = "1"
        tree.update({name: str(value) for name, value in changes.items() if float(tree[name]) == 1})
        for name, power in _GRADIENT_POWERS.items():
            tree[name] = f"{min(float(tree[name]) * scale**power, 1e38):.9g}"
        return json.dumps(config)

    def _parameter(self, name: str, default: float) -> float:
        return float(self.objective_parameters.get(name, default))

    @property
    def loss(self) -> losses.Loss | None:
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
            case "reg:absoluteerror":
                return losses.AbsoluteError()
            case "reg:quantileerror":
                listed = re.findall(r"[^][(), ]+", self.objective_parameters["quantile_alpha"])
                if all(0 < float(level) < 1 for level in listed):
                    parts = tuple(losses.Quantile(parameter=float(level)) for level in listed)
                    return losses.Quantiles(stack=parts, shares=(1 / len(parts),) * len(parts))
        return None
