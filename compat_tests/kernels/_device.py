"""What differs between a card and the interpreter, which is thousands of times slower."""

import os

import pytest

ON_CARD = os.environ.get("SCREENING_TEST_DEVICE") == "cuda"
needs_card = pytest.mark.skipif(not ON_CARD, reason="needs a GPU: make test-gpu")


def either(interpreted, on_card):
    return on_card if ON_CARD else interpreted
