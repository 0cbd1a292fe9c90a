"""Declaring, compiling and launching kernels, on a GPU or in Triton's interpreter."""

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.cache import triton_key
from triton.runtime.jit import mangle_type

from screening_plugins.screening import _rules
from triton_backend.runtime import _layout
from triton_backend.runtime._driver import check, driver

INTERPRETED = bool(triton.knobs.runtime.interpret)
ON_GPU = tl.constexpr(not INTERPRETED)
TRITON_SCRATCH_BYTES = 2048  # the start of dynamic shared memory is left to Triton's own reductions
_INTERPRETED_PROCESSORS = 2
_CHAINING_CAPABILITY = 90
_NO_PREFERENCE, _PREFERRED_SHARED_PERCENT = 0, 9  # as in cuda.h
_PACKAGES = Path(__file__).parents[1], Path(_rules.__file__).parents[1]
_LOADED: dict[tuple, Future] = {}
_COMPILERS = ThreadPoolExecutor()
_HASHING, _TRANSLATING = threading.Lock(), threading.Lock()


@cache
def _digest(*packages: Path) -> bytes:
    files = sorted(path for package in packages for path in package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


class _KernelSource(ASTSource):
    def hash(self) -> str:
        """The key to the disk cache.

        Triton's own varies with the order in which kernels are compiled, and overlooks a constant that is
        read as `module.NAME`. So a new process would often compile again, and an upgrade run stale code.
        """
        constants = [getattr(value, "__name__", value) for value in self.constants.values()]
        variant = repr((self.fn.__name__, self.signature, constants))
        return hashlib.sha256(_digest(*_PACKAGES) + variant.encode()).hexdigest()

    def make_ir(self, *arguments: Any) -> Any:
        """This stage is Python. Done in turn, it lets one kernel's native stages overlap the next one's."""
        with _TRANSLATING:
            return super().make_ir(*arguments)


kernel = triton.jit  # marks what `Launch` starts


@triton.jit
def is_given(array: tl.tensor) -> tl.tensor:
    """False for an empty tensor, which stands for an absent argument. None would compile another kernel."""
    return _layout.truth(array.to(tl.int64) != 0)


@tl.core.builtin
def _chain(_semantic: Any) -> None:
    if int(_semantic.builder.options.arch.removeprefix("sm")) >= _CHAINING_CAPABILITY:
        tl.extra.cuda.gdc_wait(_semantic=_semantic)
        tl.extra.cuda.gdc_launch_dependents(_semantic=_semantic)


@triton.jit
def await_previous() -> None:
    """From Hopper on, a kernel that calls this starts before the previous one has ended, and waits here.

    That hides half of a launch. All of its programs must call it, and before they touch any array.
    """
    if ON_GPU:
        _chain()


@cache
def count_processors(device: torch.device) -> int:
    if INTERPRETED:
        return _INTERPRETED_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


def count_bytes(device: torch.device) -> int:
    return 2**32 if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory


class Launch(NamedTuple):
    """A kernel with all of its arguments, which can be run any number of times."""

    kernel: Any
    grid: tuple[int, int, int]
    arguments: tuple
    n_warps: int = 4
    shared_bytes: int = 0  # dynamic shared memory for the kernel's own cells
    n_registers: int | None = None  # the most for a thread

    @property
    def variant(self) -> tuple:
        """All that the compiled code depends on. Sizes are not part of it."""
        kinds = (
            value if parameter.is_constexpr else getattr(value, "dtype", None)
            for parameter, value in zip(self.kernel.params, self.arguments, strict=True)
        )
        return self.kernel.fn, self.n_warps, self.n_registers, *kinds

    def run(self) -> None:
        run_each([self])

    def load(self, gpu: int) -> Future:
        """Compile the kernel and put it on the GPU, in another thread, unless that is done or under way."""
        key = gpu, self.variant
        loaded = _LOADED.get(key)
        if loaded is None or (loaded.done() and loaded.exception()):
            loaded = _LOADED[key] = _COMPILERS.submit(self._load, gpu, start_compilers())
        return loaded

    def compile(self, capability: int) -> Any:
        """It needs no GPU. Sizes equal to 1 or divisible by 16 get no copy of their own.

        Alignment is hidden too. Loads then stay one to a lane, like the gathers that they feed, and values do
        not have to change lanes in between.
        """
        signature, constants = {}, {}
        for parameter, value in zip(self.kernel.params, self.arguments, strict=True):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            else:
                signature[parameter.name] = parameter.annotation_type or mangle_type(value)
        source = _KernelSource(self.kernel, signature, constants)
        _hash_sources()
        # A fused multiply-add rounds once where the CPU rounds twice, and would change near-tied splits.
        options = {
            "num_warps": self.n_warps,
            "num_stages": 1,
            "maxnreg": self.n_registers,
            "enable_fp_fusion": False,
        }
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        compiled.metadata = compiled.metadata._replace(launch_pdl="griddepcontrol" in compiled.asm["ptx"])
        if self.shared_bytes:
            _reserve_shared_memory(compiled, TRITON_SCRATCH_BYTES + self.shared_bytes)
        return compiled

    def _load(self, gpu: int, started: Future) -> Any:
        major, minor = torch.cuda.get_device_capability(gpu)
        compiled = self.compile(10 * major + minor)
        started.result()
        with torch.cuda.device(gpu):
            compiled[self.grid]  # Triton loads the code on first being given a grid
            if self.shared_bytes:
                _leave_room_for_cache(c_void_p(compiled.function))
        return compiled


def _hash_sources() -> None:
    with _HASHING:  # Triton's are 400 MB, which every thread would otherwise read
        _digest(*_PACKAGES), triton_key()


@cache
def start_compilers() -> Future:
    """Triton first hashes itself, and on a new machine builds its driver with the C compiler."""
    _COMPILERS.submit(_hash_sources)
    return _COMPILERS.submit(lambda: triton.runtime.driver.active)


def _reserve_shared_memory(compiled: Any, n_bytes: int) -> None:
    """Triton has no public way to ask for shared memory, and PTX can declare only 48 KiB before sm_90."""
    if compiled.metadata.shared > TRITON_SCRATCH_BYTES:
        raise RuntimeError(f"Triton {triton.__version__} leaves too little shared memory for histograms.")
    compiled.metadata = compiled.metadata._replace(shared=n_bytes)
    backend = triton.compiler.make_backend(compiled.metadata.target)
    compiled.packed_metadata = backend.pack_metadata(compiled.metadata)


def _leave_room_for_cache(function: c_void_p) -> None:
    """Triton gives shared memory nearly all of the L1 cache, where each read in flight needs a line."""
    check(driver().cuFuncSetCacheConfig(function, _NO_PREFERENCE))
    check(driver().cuFuncSetAttribute(function, _PREFERRED_SHARED_PERCENT, 0))  # so the least that serves


def load_ahead(launches: Sequence[Launch], gpu: int) -> list[Future]:
    return [launch.load(gpu) for launch in launches]


def run_each(launches: Sequence[Launch]) -> None:
    if INTERPRETED:
        for launch in launches:
            launch.kernel[launch.grid](*launch.arguments)
    elif launches:
        enqueue(launches, load_ahead(launches, torch.cuda.current_device()))


def enqueue(launches: Sequence[Launch], loaded: Sequence[Future], stream: int | None = None) -> None:
    kernels = [future.result() for future in loaded]
    stream = stream or triton.runtime.driver.active.get_current_stream(torch.cuda.current_device())
    for launch, compiled in zip(launches, kernels, strict=True):
        compiled[launch.grid](*launch.arguments, stream=stream)
