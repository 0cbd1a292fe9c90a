"""The cffi build. Each folder here is one part, and its `api.h` lists what Python may call."""

import os
import re
from pathlib import Path

from cffi import FFI

# setuptools wants source paths relative to the project, which is the working directory of a build.
ROOT = Path("screening_plugins/native")
HEADERS = sorted(ROOT.glob("*/api.h"), key=lambda path: (path.parent.name not in ("common", "core"), path))
# Without contraction, every instruction set rounds alike, and so does the NumPy twin.
FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-pthread"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1"]
EXTRA = SANITIZERS if os.environ.get("SCREENING_PLUGINS_SANITIZE") else []

builder = FFI()
for header in HEADERS:
    builder.cdef(re.sub(r"^#.*$", "", header.read_text(encoding="utf-8"), flags=re.MULTILINE))
builder.set_source(
    "screening_plugins.native._binding",
    "\n".join(f'#include "{header.relative_to(ROOT).as_posix()}"' for header in HEADERS),
    sources=sorted(map(str, ROOT.glob("*/*.c"))),
    depends=sorted(map(str, ROOT.glob("*/*.h"))),
    include_dirs=[str(ROOT)],
    libraries=["m"],
    extra_compile_args=FLAGS + EXTRA,
    extra_link_args=["-pthread", *EXTRA],
)
