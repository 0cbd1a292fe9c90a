"""scikit-learn's own checks, with those that `parametrize_with_checks` leaves out."""

import pytest
from sklearn.utils import estimator_checks

from screening_plugins import ConjunctionFeatures, RuleClassifier, RuleRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The gap is still")  # passes are capped to save time
FEATURES = ConjunctionFeatures(max_rules=4, max_degree=2)
MODELS = [
    RuleClassifier(max_rules=6, max_degree=2),
    RuleRegressor(max_rules=10, max_degree=2),
    RuleClassifier(max_rules=6, max_degree=1, solver="corrective", radius=20, max_passes=10),
]


@estimator_checks.parametrize_with_checks([FEATURES, *MODELS])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [FEATURES, *MODELS[:2]])
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("passthrough", [True, False])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_set_output_transform_polars,
    ],
)
def test_feature_name_and_set_output_checks_pass(check, passthrough):
    check("ConjunctionFeatures", ConjunctionFeatures(max_rules=4, max_degree=2, passthrough=passthrough))
