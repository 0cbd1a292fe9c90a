"""What differs between a GPU and the interpreter, which is thousands of times slower."""

import os

import pytest
import torch

ON_GPU = os.environ.get("SCREENING_TEST_DEVICE") == "cuda"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU: make test-gpu")


class _Pretender(torch.Tensor):
    """A tensor that takes the paths of one on a GPU, and like it cannot be read as an array."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __array__(self, *arguments, **keywords):
        raise TypeError("The tensor was read on the host.")


def either(interpreted, on_gpu):
    return on_gpu if ON_GPU else interpreted


def on_device(array):
    tensor = torch.as_tensor(array)
    return tensor.cuda() if ON_GPU else tensor.as_subclass(_Pretender)


def on_host(tensor):
    return tensor.cpu().numpy().copy() if torch.is_tensor(tensor) else tensor
