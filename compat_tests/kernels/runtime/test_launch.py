"""The fast path, which the interpreter cannot run, compiles for the oldest and the newest GPUs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import triton

import screening_plugins
import triton_backend
from triton_backend.runtime import _launch, _layout

SMALLEST_SHARED_MEMORY = 99 * 1024  # for one program, on compute capabilities 8.6 and 8.9


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    command = [sys.executable, "-m", "compat_tests.kernels._compile", str(capability)]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}))
    source = "".join(path.read_text() for path in Path(triton_backend.__file__).parent.rglob("*.py"))
    unused = "pool_kernel" if capability == 90 else "advance_kernel"
    assert report.keys() == set(re.findall(r"@kernel\ndef (\w+)", source)) - {unused}
    assert all(kernel["target"].startswith(f"sm_{capability}") for kernel in report.values())
    in_shared_memory = {name for name, kernel in report.items() if kernel["shared_adds"]}
    assert in_shared_memory == {"histogram_kernel", "partition_kernel", "leaves_kernel"}
    in_a_round = {name for name in report if not re.match("host_|extremes|cuts|binning|predict", name)}
    assert {name for name, kernel in report.items() if kernel["is_chained"]} == (
        in_a_round if capability == 90 else set()
    )
    assert 96 * 1024 < report["histogram_kernel"]["shared_bytes"] <= SMALLEST_SHARED_MEMORY


def key_of(function, **constants):
    return _launch._KernelSource(triton.JITFunction(function.fn), {"values": "*fp64"}, constants).hash()


def test_changed_source_is_not_served_from_the_disk_cache(monkeypatch, tmp_path):
    assert set(_launch._PACKAGES) == {
        Path(one.__file__).parent for one in (screening_plugins, triton_backend)
    }
    keys = []
    for name, text in ("a", "LIMIT = 1"), ("b", "LIMIT = 1"), ("c", "LIMIT = 2"):
        (tmp_path / name / "inner").mkdir(parents=True)
        (tmp_path / name / "inner" / "_constants.py").write_text(text)
        monkeypatch.setattr(_launch, "_PACKAGES", [tmp_path / name])
        keys.append(key_of(_layout.at_least))
    assert keys[0] == keys[1] != keys[2]


def test_each_variant_has_a_key_of_its_own():
    floors = 1, 2, _layout.truth, _layout.draw
    keys = {key_of(_layout.at_least, floor=floor) for floor in floors}
    assert len(keys | {key_of(_layout.at_least), key_of(_layout.at_most)}) == 6
