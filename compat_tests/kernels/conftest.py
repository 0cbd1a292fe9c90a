"""The same tests run on the GPU if SCREENING_TEST_DEVICE=cuda, and otherwise in Triton's interpreter."""

import numpy as np
import pytest

from compat_tests.kernels._device import ON_GPU

# Triton reads the variable when kernels are defined. Other tests must not see it, so it is set only briefly.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("TRITON_INTERPRET", str(int(not ON_GPU)))
    from triton.runtime import interpreter

    from triton_backend import TritonEngine
    from triton_backend.runtime._launch import INTERPRETED


def pytest_collection_modifyitems(items):
    for item in items:
        if "kernels" in item.path.parts[-3:]:
            item.add_marker(pytest.mark.filterwarnings("ignore:TRITON_INTERPRET is set"))
            item.add_marker(pytest.mark.filterwarnings("ignore:Training reached its limit"))


def call_without_patching(function, *arguments, call=interpreter.InterpretedFunction.__call__, **keywords):
    """The interpreter patches the language again at each call in a kernel, which is most of its time."""
    if function.fn.__module__.startswith("triton_backend"):
        return function.rewrite()(*arguments, **keywords)
    return call(function, *arguments, **keywords)


@pytest.fixture(autouse=True, scope="module")
def backend():
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv("TRITON_INTERPRET", str(int(not ON_GPU)))
        patch.setattr(interpreter.InterpretedFunction, "__call__", call_without_patching)
        backend = TritonEngine()
        assert (backend.device.type, INTERPRETED) == (("cuda", False) if ON_GPU else ("cpu", True))
        yield backend
