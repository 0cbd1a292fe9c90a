from pathlib import Path

import pytest

from compat_tests.releases._surface import find_breaks, list_surface

LISTS = sorted(Path(__file__).parent.glob("*/signatures.txt"))
# Defaults that were changed on purpose. Each needs an upgrade step in CHANGELOG.md.
CHANGED_DEFAULTS = [
    ("screening_plugins.ScreeningClassifier", "tree_type", "'non_oblivious'", "'auto'"),
    ("screening_plugins.ScreeningRegressor", "tree_type", "'non_oblivious'", "'auto'"),
    ("screening_plugins.ConjunctionFeatures", "validate_with", "None", "'auto'"),
    ("screening_plugins.ConjunctionFeatures", "cv", "3", "5"),
]


def with_changed_defaults(line):
    for name, argument, old, new in CHANGED_DEFAULTS:
        if line.startswith(f"{name}("):
            line = line.replace(f"{argument}={old}", f"{argument}={new}")
    return line


def test_every_signature_of_every_release_still_holds():
    promised = {line for path in LISTS for line in path.read_text(encoding="utf-8").splitlines()}
    assert "screening_plugins.load(path)" in promised
    assert find_breaks(sorted(map(with_changed_defaults, promised)), list_surface()) == []


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("f(a, b=1, *, c=None, **rest)", False),
        ("f(a, b=1, d=0, *, c=None, e=0, **rest)", False),
        ("f(a=0, b=1, c=None, **rest)", False),
        ("g(a, b=1, *, c=None, **rest)", True),
        ("f", True),
        ("f(x, b=1, *, c=None, **rest)", True),
        ("f(a, d=0, b=1, *, c=None, **rest)", True),
        ("f(a, *, b=1, c=None, **rest)", True),
        ("f(a, /, b=1, *, c=None, **rest)", True),
        ("f(a, b=2, *, c=None, **rest)", True),
        ("f(a, b, *, c=None, **rest)", True),
        ("f(a, b=1, **rest)", True),
        ("f(a, b=1, *, c=None)", True),
        ("f(a, b=1, *, c=None, d, **rest)", True),
    ],
)
def test_additions_pass_and_breaks_fail(now, breaks):
    assert bool(find_breaks(["f(a, b=1, *, c=None, **rest)"], [now, "h(x)"])) == breaks


def test_a_lost_flag_or_attribute_is_a_break():
    assert find_breaks(["tool --a", "tool --b", "A.x"], ["tool --b", "tool --c"]) == ["tool --a", "A.x"]
