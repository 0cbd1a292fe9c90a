"""scikit-learn's own checks of an estimator."""

from sklearn.utils import estimator_checks

from compat_tests.estimators._tables import BRIEF
from screening_plugins import ScreeningClassifier, ScreeningRegressor

ESTIMATORS = [ScreeningRegressor(**BRIEF), ScreeningClassifier(**BRIEF)]
# A row of weight 2 is one row to the bag, the bins and min_samples_leaf; two copies are two.
EXPECTED_FAILURES = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "rows are sampled and counted whatever their weight",
)


@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_feature_name_checks():
    for estimator in ESTIMATORS:
        estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
