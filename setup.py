"""Adds the C extension to what pyproject.toml declares."""

import shutil
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError


class CheckedBuild(build_ext):
    """Says what to install, where the build would fail with only a file's name."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            raise PlatformError(
                "screening-plugins needs gcc or clang, and POSIX threads. On Windows, use WSL."
            )
        compiler = self.compiler.compiler_so[0]
        if not shutil.which(compiler):
            raise PlatformError(
                f"screening-plugins needs a C compiler, and {compiler!r} was not found. Install gcc or clang "
                "(on Debian or Ubuntu: apt install build-essential), or name yours in the variable CC."
            )
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise PlatformError(
                "screening-plugins needs Python's C headers (on Debian or Ubuntu: apt install python3-dev)."
            )
        super().build_extensions()


setup(
    cffi_modules=["screening_plugins/native/_build.py:builder"],
    cmdclass={"build_ext": CheckedBuild},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
