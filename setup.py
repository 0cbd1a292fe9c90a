"""Adds the C extension to what pyproject.toml declares."""

from setuptools import setup

setup(
    cffi_modules=["screening_plugins/native/_build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
