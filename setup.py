"""Adds the C extension to what pyproject.toml declares."""

import os
import shutil
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

# Without contraction, every instruction set rounds alike, and so does the NumPy twin.
GNU_FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
# Before 2.1, cffi calls alloca without its header, and ISO C has no built-in of that name.
ALLOCA = "-Dalloca=__builtin_alloca"
# <stdatomic.h> needs Visual Studio 2022 17.5, whose /fp:precise does not contract.
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics", "/fp:precise", "/utf-8"]
# The sanitizers check the plain C that MSVC compiles, which is then also what their run of the tests covers.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1", "-DSP_PLAIN_C"]


def check_tools(compiler: str) -> None:
    """Say what to install, where the build would fail with only a file's name."""
    if not shutil.which(compiler):
        raise PlatformError(
            f"screening-plugins needs a C compiler, and {compiler!r} was not found. Install gcc or clang "
            "(on Debian or Ubuntu: apt install build-essential), or name yours in the variable CC."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise PlatformError(
            "screening-plugins needs Python's C headers (on Debian or Ubuntu: apt install python3-dev)."
        )


class BuildWithFlags(build_ext):
    def build_extensions(self) -> None:
        (extension,) = self.extensions
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = MSVC_FLAGS
        else:
            check_tools(self.compiler.compiler_so[0])
            both = ["-pthread", *(SANITIZERS if os.environ.get("SCREENING_PLUGINS_SANITIZE") else [])]
            # Hidden names cannot be confused with another library's, and calls to them are direct.
            extension.extra_compile_args = [*GNU_FLAGS, "-fvisibility=hidden", ALLOCA, *both]
            extension.extra_link_args = ["-lm", *both]
        super().build_extensions()


setup(
    cffi_modules=["screening_plugins/native/_build.py:builder"],
    cmdclass={"build_ext": BuildWithFlags},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
