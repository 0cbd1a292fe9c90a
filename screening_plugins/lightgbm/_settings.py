"""LightGBM's parameters: what limits screening, and its objectives in our terms.

Everything is read from the model text, where the host has already resolved aliases and defaults.
"""

import math
import re

import numpy as np
from scipy import special

from screening_plugins import losses
from screening_plugins.hosts._rows import BuiltInObjective
from screening_plugins.hosts._settings import Access, Obstacle
from screening_plugins.native._common import count_threads

# These replace each leaf by a quantile of its residuals once the tree is grown.
LEAF_REFRESHING = ("regression_l1", "quantile", "mape")
IN_GRADIENT_UNITS = ("lambda_l1", "min_gain_to_split", "cegb_penalty_split")

# Parameter: (the one value that works, why others do not).
REQUIRED_TO_EDIT_TREES = {
    "boosting": ("gbdt", "dart rescales earlier trees, and rf does not boost"),
    "data_sample_strategy": ("bagging", "GOSS (boosting='goss') reweights the rows inside the host"),
    "linear_tree": ("0", "a rejected split's node has no linear model"),
    "forcedsplits_filename": ("", "screening could remove a forced split"),
    "cegb_penalty_feature_coupled": ("", "a rejected split would count as a use of its feature"),
    "cegb_penalty_feature_lazy": ("", "a rejected split would count as a use of its feature"),
    "device_type": ("cpu", "only the CPU learner's trees can be taken back"),
}
REQUIRED_TO_READ_ROWS = {
    "num_machines": ("1", "LightGBM offers no way to add sums across the machines of a distributed fit"),
    "use_quantized_grad": ("0", "quantised hessians do not leave the other rows out of the bag"),
}
BASIC_MONOTONE = {"monotone_constraints_method": ("basic", "a split's own value could break the constraint")}
UNIFORM_BAG = {
    "pos_bagging_fraction": ("1", "the rule draws its own uniform bag"),
    "neg_bagging_fraction": ("1", "the rule draws its own uniform bag"),
    "bagging_by_query": ("0", "the rule draws its own uniform bag"),
}

# What objectives and metrics read.
SCORING = (
    "objective",
    "metric",
    "num_class",
    "sigmoid",
    "alpha",
    "fair_c",
    "tweedie_variance_power",
    "label_gain",
    "eval_at",
    "multi_error_top_k",
    "auc_mu_weights",
    "num_threads",
)


class LightGBMSettings(dict[str, str]):
    host = "lightgbm"

    def __init__(self, model_text: str) -> None:
        section = model_text[model_text.rindex("\nparameters:\n") :]
        super().__init__(re.findall(r"^\[(\w+): (.*)\]$", section, re.MULTILINE))
        # A category's entry lists its levels, and a number's is its range in brackets.
        infos = model_text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
        self.is_categorical = np.array([not info.startswith(("[", "none")) for info in infos], bool)
        self.learning_rate, self.seed = float(self["learning_rate"]), int(self["bagging_seed"])
        self.bagging_freq = int(self["bagging_freq"])
        self.subsample = float(self["bagging_fraction"]) if self.bagging_freq > 0 else 1.0
        self.n_threads = count_threads(max(int(self["num_threads"]), 0) or None)
        self.directions = np.array(re.findall(r"-?\d+", self["monotone_constraints"])).astype(np.int8)

    @property
    def most_leaves(self) -> int:
        return min(int(self["num_leaves"]), 2**depth if (depth := int(self["max_depth"])) > 0 else 2**31)

    @property
    def task(self) -> str:
        if self["objective"] in ("binary", "multiclass", "multiclassova"):
            return "classes"
        return "probabilities" if self["objective"] == "cross_entropy" else "values"

    @property
    def max_delta_step(self) -> float:
        return limit if (limit := float(self["max_delta_step"])) > 0 else math.inf

    @property
    def plain_l2(self) -> float | None:
        """A refit obeys `max_delta_step` through the rule's own limit, but knows no other penalty."""
        shaped = any(float(self[name]) > 0 for name in ("lambda_l1", "path_smooth"))
        return None if shaped else float(self["lambda_l2"])

    @property
    def scoring(self) -> dict[str, str]:
        # The host writes a flag as a digit, but reads it only as a word.
        fixed = {"metric": "None", "reg_sqrt": str(self["reg_sqrt"] == "1")}
        return fixed | {name: self[name] for name in SCORING if self[name]}

    def category_penalties(self, bin_counts: np.ndarray) -> np.ndarray:
        """What a split on each feature adds to the L2 penalty of its children."""
        return float(self["cat_l2"]) * (self.is_categorical & (bin_counts > int(self["max_cat_to_onehot"])))

    def obstacles(self, custom_objective: bool) -> list[Obstacle]:
        required = [(Access.NONE, REQUIRED_TO_EDIT_TREES), (Access.TREES, REQUIRED_TO_READ_ROWS)]
        if self.directions.any():
            required.append((Access.NONE, BASIC_MONOTONE))
        if self.bagging_freq > 0:
            required.append((Access.TREES, UNIFORM_BAG))
        found = [
            Obstacle(access, f"{name}={self[name]}", reason, f"Leave {name} at its default")
            for access, table in required
            for name, (value, reason) in table.items()
            if self[name] != value
        ]
        if not custom_objective and (self.loss is None or self["objective"] in LEAF_REFRESHING):
            setting, way_out = f"objective={self['objective']}", "Pass the loss as a custom objective"
            reason = "LightGBM does not give out its gradients"
            # The learned rule has derivatives of its own for a loss without curvature.
            may_stand_in = self.loss and not any(float(self[name]) for name in IN_GRADIENT_UNITS)
            found.append(Obstacle(Access.TREES, setting, reason, way_out, "learned" if may_stand_in else ""))
        return found

    def margins_of(self, predictions: np.ndarray) -> np.ndarray:
        """Undo the link of a known loss."""
        if (loss := self.loss) is None:
            return predictions
        return self._rooted(predictions) if loss.predicts_margins else loss.margins_of(predictions)

    def predict(self, margins: np.ndarray) -> np.ndarray:
        if (loss := self.loss) is None:
            return margins
        is_rooted = loss.predicts_margins and self["reg_sqrt"] == "1"
        return margins * np.abs(margins) if is_rooted else loss.inverse_link(margins)

    def _rooted(self, values: np.ndarray) -> np.ndarray:
        return np.sign(values) * np.sqrt(np.abs(values)) if self["reg_sqrt"] == "1" else values

    def built_in_objective(self, labels: np.ndarray, weights: np.ndarray | None) -> BuiltInObjective:
        loss, y = self.loss, labels[None]
        assert loss is not None, "an obstacle otherwise"
        if self["objective"] in ("binary", "multiclassova"):
            y = y > 0 if self["objective"] == "binary" else y == np.arange(int(self["num_class"]))[:, None]
            class_weights = np.array([self._class_weights(is_positive) for is_positive in y], np.float32)
            if (class_weights != 1).any():
                by_class = np.where(y, class_weights[:, 1:], class_weights[:, :1])
                weights = by_class if weights is None else by_class * weights
        elif loss.predicts_margins:
            y = self._rooted(y)
        return BuiltInObjective(loss, y, weights)

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """What LightGBM starts from. It ignores class weights, and does not centre softmax's."""
        loss, targets, _ = self.built_in_objective(labels, weights)
        scores = np.concatenate([loss.base_score(y.astype(float), weights) for y in targets])
        return special.log_softmax(scores) if loss.couples_outputs else scores

    def _class_weights(self, is_positive: np.ndarray) -> np.ndarray:
        counts = np.bincount(is_positive, minlength=2)
        balance = counts.max() / counts if self["is_unbalance"] == "1" and counts.all() else np.ones(2)
        return balance * [1, float(self["scale_pos_weight"])]

    @property
    def loss(self) -> losses.Loss | None:
        match self["objective"]:
            case "regression":
                return losses.SquaredError()
            case "regression_l1":
                return losses.AbsoluteError()
            case "quantile":
                return losses.Quantile(parameter=float(self["alpha"]))
            case "binary" | "multiclassova":
                return losses.Logistic(parameter=float(self["sigmoid"]))
            case "cross_entropy":
                return losses.Logistic()
            case "multiclass":
                n_classes = int(self["num_class"])
                return losses.Softmax(n_outputs=n_classes, hessian_scale=n_classes / (n_classes - 1))
            case "poisson":
                return losses.Poisson(hessian_scale=math.exp(float(self["poisson_max_delta_step"])))
            case "gamma":
                return losses.Gamma()
            case "tweedie":
                return losses.Tweedie(parameter=float(self["tweedie_variance_power"]))
        return None
