import pytest

from compat_tests.hosts._hosts import LightGBM, XGBoost


@pytest.fixture(params=[XGBoost, LightGBM], ids=lambda host: host.name)
def host(request):
    return request.param()


@pytest.fixture
def xgb():
    return XGBoost()


@pytest.fixture
def lgb():
    return LightGBM()
