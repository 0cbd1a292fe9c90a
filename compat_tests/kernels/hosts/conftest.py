import pytest


@pytest.fixture
def gpu(backend):
    from triton_backend.hosts._gpu import Gpu

    return Gpu(backend.device)
