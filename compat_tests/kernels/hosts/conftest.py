import pytest


@pytest.fixture
def card(backend):
    from triton_backend.hosts._card import Card

    return Card(backend.device)
