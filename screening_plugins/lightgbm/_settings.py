"""LightGBM's parameters: what is refused, and its objectives in our terms.

Everything is read from the model text, where the host has already resolved aliases and defaults.
"""

import math
import re

import numpy as np
from scipy import special

from screening_plugins import losses
from screening_plugins.callbacks._rows import BuiltInObjective
from screening_plugins.callbacks._screener import refuse, refuse_unless_literal
from screening_plugins.native._common import count_threads

# These replace each leaf by a quantile of its residuals once the tree is grown.
LEAF_REFRESHING = ("regression_l1", "quantile", "mape")

# Parameter: (the one value that works, why others do not).
REQUIRED = {
    "boosting": ("gbdt", "dart rescales earlier trees, and rf does not boost"),
    "data_sample_strategy": ("bagging", "GOSS (boosting='goss') reweights the rows inside the host"),
    "linear_tree": ("0", "a rejected split's node has no linear model"),
    "forcedsplits_filename": ("", "screening could remove a forced split"),
    "cegb_penalty_feature_coupled": ("", "a rejected split would count as a use of its feature"),
    "cegb_penalty_feature_lazy": ("", "a rejected split would count as a use of its feature"),
    "device_type": ("cpu", "only the CPU learner is supported"),
}
REQUIRED_TO_READ_ROWS = {
    "num_machines": ("1", "LightGBM offers no way to add sums across the machines of a distributed fit"),
    "use_quantized_grad": ("0", "quantised hessians do not leave the other rows out of the bag"),
}
UNIFORM_BAG = {"pos_bagging_fraction": "1", "neg_bagging_fraction": "1", "bagging_by_query": "0"}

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


class Settings(dict[str, str]):
    def __init__(self, model_text: str) -> None:
        section = model_text[model_text.rindex("\nparameters:\n") :]
        super().__init__(re.findall(r"^\[(\w+): (.*)\]$", section, re.MULTILINE))

    @property
    def n_threads(self) -> int:
        return count_threads(max(int(self["num_threads"]), 0) or None)

    @property
    def depth_and_leaves(self) -> tuple[int, int]:
        return int(self["max_depth"]), int(self["num_leaves"])

    @property
    def monotone(self) -> bool:
        return "1" in self["monotone_constraints"]

    @property
    def plain_l2(self) -> float | None:
        shaped = any(float(self[name]) > 0 for name in ("lambda_l1", "max_delta_step", "path_smooth"))
        return None if shaped else float(self["lambda_l2"])

    @property
    def subsample(self) -> float:
        return float(self["bagging_fraction"]) if int(self["bagging_freq"]) > 0 else 1.0

    @property
    def scoring(self) -> dict[str, str]:
        # The host writes a flag as a digit, but reads it only as a word.
        fixed = {"metric": "None", "reg_sqrt": str(self["reg_sqrt"] == "1")}
        return fixed | {name: self[name] for name in SCORING if self[name]}

    def check(self, reads_rows: bool) -> None:
        """Refuse what cannot be screened correctly."""
        for name, (value, reason) in REQUIRED.items():
            if self[name] != value:
                raise refuse(f"{name}={self[name]}", reason, f"Leave {name} at its default")
        if self.monotone and (method := self["monotone_constraints_method"]) != "basic":
            reason = "a node's value could break the constraint once it becomes a leaf"
            raise refuse(f"monotone_constraints_method={method}", reason, "Use 'basic'")
        if self["objective"] in LEAF_REFRESHING:
            reason = "LightGBM refits the leaves of L1 (mae), quantile and MAPE after it grows a tree"
            raise refuse(f"objective={self['objective']}", reason, "Use another objective")
        if reads_rows:
            self._check_rows_can_be_read()

    def _check_rows_can_be_read(self) -> None:
        if self["objective"] != "custom" and self._loss() is None:
            reason = "it needs each row's gradient, which LightGBM does not give out"
            setting = f"objective={self['objective']}"
            raise refuse_unless_literal(setting, reason, "Pass the loss as a custom objective")
        for name, (value, reason) in REQUIRED_TO_READ_ROWS.items():
            if self[name] != value:
                raise refuse_unless_literal(f"{name}={self[name]}", reason, f"Train with {name}={value}")
        for name, value in UNIFORM_BAG.items():
            if self[name] != value and int(self["bagging_freq"]) > 0:
                reason = "it draws its own uniform bag"
                raise refuse_unless_literal(f"{name}={self[name]}", reason, "Use bagging_fraction alone")

    def built_in_objective(self, labels: np.ndarray, weights: np.ndarray | None) -> BuiltInObjective:
        loss, y = self._loss(), labels[None]
        assert loss is not None, "check comes first"
        if self["objective"] in ("binary", "multiclassova"):
            y = y > 0 if self["objective"] == "binary" else y == np.arange(int(self["num_class"]))[:, None]
            class_weights = np.array([self._class_weights(is_positive) for is_positive in y], np.float32)
            if (class_weights != 1).any():
                by_class = np.where(y, class_weights[:, 1:], class_weights[:, :1])
                weights = by_class if weights is None else by_class * weights
        elif self["objective"] == "regression" and self["reg_sqrt"] == "1":
            y = np.sign(y) * np.sqrt(np.abs(y))
        return BuiltInObjective(loss, y, weights)

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """What LightGBM starts from. It ignores class weights, and does not centre softmax's."""
        loss, targets, _ = self.built_in_objective(labels, weights)
        scores = np.concatenate([loss.base_score(y.astype(float), weights) for y in targets])
        return special.log_softmax(scores) if isinstance(loss, losses.Softmax) else scores

    def _class_weights(self, is_positive: np.ndarray) -> np.ndarray:
        counts = np.bincount(is_positive, minlength=2)
        balance = counts.max() / counts if self["is_unbalance"] == "1" and counts.all() else np.ones(2)
        return balance * [1, float(self["scale_pos_weight"])]

    def _loss(self) -> losses.Loss | None:
        match self["objective"]:
            case "regression":
                return losses.SquaredError()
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
