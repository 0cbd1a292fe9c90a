import pytest

from compat_tests.hosts._hosts import LightGBM, XGBoost
from screening_plugins.selection._hosts import HostPolicy


@pytest.fixture(params=[XGBoost, LightGBM], ids=lambda host: host.name)
def host(request):
    return request.param()


@pytest.fixture
def screened_under_any_cap(monkeypatch):
    """Or else a run of a few rounds would be left to the plain host."""
    monkeypatch.setattr(HostPolicy, "is_cut_short", lambda *_: False)


@pytest.fixture
def xgb():
    return XGBoost()


@pytest.fixture
def lgb():
    return LightGBM()
