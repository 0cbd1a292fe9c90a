"""The C includes point one way. A header and the source of its name count as one module."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2] / "screening_plugins" / "native"
FILES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in ROOT.glob("*/*.[ch]")
}


def test_no_module_depends_on_itself_through_others():
    uses = defaultdict(set)
    for name, text in FILES.items():
        uses[name[:-2]] |= set(re.findall(r'#include "(.+)\.h"', text)) - {name[:-2]}
    assert "trainer/level" in uses["trainer/grower"]
    TopologicalSorter(uses).prepare()  # raises CycleError, with the circle


def test_a_header_of_the_trainer_declares_only_its_own_modules_functions():
    """Or else a call could go round the includes. `api.h` is what Python calls."""
    for name, text in FILES.items():
        if re.fullmatch(r"trainer/(?!api).*\.h", name):
            for function in re.findall(r"^(?!static|typedef)\w[\w *]* \*?(sp_\w+)\(", text, re.MULTILINE):
                assert re.search(rf"^\w.* \*?{function}\(", FILES[f"{name[:-2]}.c"], re.MULTILINE), function
