"""The same tests run on the card if SCREENING_TEST_DEVICE=cuda, and otherwise in Triton's interpreter."""

import numpy as np
import pytest

from compat_tests.kernels._device import ON_CARD

# Triton reads the variable when kernels are defined. Other tests must not see it, so it is set only briefly.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("TRITON_INTERPRET", str(int(not ON_CARD)))
    from triton_backend import TritonBackend
    from triton_backend._launch import INTERPRETED


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "kernels":
            item.add_marker(pytest.mark.filterwarnings("ignore:TRITON_INTERPRET is set"))


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", str(int(not ON_CARD)))
    backend = TritonBackend()
    assert (backend.device.type, INTERPRETED) == (("cuda", False) if ON_CARD else ("cpu", True))
    with np.errstate(all="ignore"):
        yield backend
