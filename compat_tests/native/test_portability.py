"""Outside native/common, the C is ISO C11 in the part that MSVC has."""

import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "screening_plugins" / "native"
STRICT = ["-std=c11", "-DSP_PLAIN_C", "-pedantic-errors", "-Werror=vla", f"-I{NATIVE}"]
# `long` has 32 bits on Windows.
UNPORTABLE = re.compile(
    r"\b(__builtin_\w+|__attribute__|__int128|__typeof__|pthread_\w+|aligned_alloc|long|ssize_t)\b"
    "|#pragma GCC"
)


def compile_plainly(*options):
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    sources = sorted(NATIVE.glob("*/*.c"))
    ended = subprocess.run([*compiler, *STRICT, *options, *sources], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_the_c_compiles_without_extensions():
    compile_plainly("-fsyntax-only")


def test_only_the_common_folder_names_a_compiler_or_a_system():
    found, path = set(), None
    for line in compile_plainly("-E").splitlines():
        if marker := re.match(r'# \d+ "(.*)"(.*)', line):
            # Flag 3 marks text from a system header, which includes the expansions of its macros.
            path = None if "3" in marker[2] else Path(marker[1])
        elif path and path.parent.parent == NATIVE and path.parent.name != "common":
            found |= {f"{path.parent.name}/{path.name}: {word[0]}" for word in UNPORTABLE.finditer(line)}
    assert sorted(found) == []


def test_clang_can_link_the_vectorized_functions():
    source = "".join(path.read_text() for path in NATIVE.glob("*/*.c"))
    heads = [head.split() for head in re.findall(r"SP_VECTORIZED([^(]*)\(", source)]
    names = [head[-1] for head in heads]
    assert heads
    assert [head[-1] for head in heads if "static" not in head or names.count(head[-1]) > 1] == []
