import os
import signal

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell's background jobs start with Ctrl-C ignored, and the tests that send it would never end."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
