"""The cffi build. Each folder here is one part, and its `api.h` lists what Python may call.

The compiler's flags are in setup.py, which knows the compiler.
"""

import re
from pathlib import Path

from cffi import FFI

# setuptools wants source paths relative to the project, which is the working directory of a build.
ROOT = Path("screening_plugins/native")
HEADERS = sorted(ROOT.glob("*/api.h"), key=lambda path: (path.parent.name not in ("common", "core"), path))

builder = FFI()
for header in HEADERS:
    builder.cdef(re.sub(r"^#.*$", "", header.read_text(encoding="utf-8"), flags=re.MULTILINE))
builder.set_source(
    "screening_plugins.native._binding",
    "\n".join(f'#include "{header.relative_to(ROOT).as_posix()}"' for header in HEADERS),
    sources=sorted(path.as_posix() for path in ROOT.glob("*/*.c")),
    depends=sorted(path.as_posix() for path in ROOT.glob("*/*.h")),
    include_dirs=[ROOT.as_posix()],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
)
