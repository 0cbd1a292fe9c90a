import ast
import dataclasses
import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from compat_tests.conjunctions._brute_force import coded_gates, exact_scores
from screening_plugins import load
from screening_plugins._files import write_document
from screening_plugins.conjunctions._checker import _rivals, _verify
from screening_plugins.conjunctions._checker._verify import verify
from screening_plugins.conjunctions._search._searcher import best_conjunction


@pytest.fixture(params=[False, True], ids=["correlation", "newton"])
def problem(request):
    random = np.random.default_rng(3)
    gates = random.random((80, 7)) < 0.55
    residuals = random.integers(-4, 5, (80, 2)) + 30.0 * gates[:, 1:4].all(axis=1, keepdims=True) * [0, 1]
    residuals -= residuals.mean(axis=0).round()
    return gates, residuals, random.integers(1, 4, (80, 2)) / 2 if request.param else None


def solve(problem, **options):
    return best_conjunction(*problem[:2], hessians=problem[2], **options)


def holds(found, problem):
    return verify(found, *problem[:2], hessians=problem[2])


@pytest.mark.parametrize("budget", [None, 0])
def test_a_saved_certificate_loads_equal_and_verifies(problem, budget, tmp_path):
    found = solve(problem, budget=budget, gradient_error=0.1)
    found.save(tmp_path / "found.json")
    loaded = load(tmp_path / "found.json")
    assert dataclasses.astuple(loaded) == dataclasses.astuple(found)
    assert pickle.loads(pickle.dumps(found)) == found
    assert holds(loaded, problem)


def test_any_changed_claim_is_rejected(problem):
    found, tiny = solve(problem), Fraction(1, 2**300)
    changes = [
        {"conjunction": found.conjunction[:-1]},
        {"conjunction": found.conjunction[::-1]},
        {"conjunction": (0, 99)},
        {"conjunction": (-1,)},
        {"output": 1 - found.output},
        {"output": 2},
        {"sign": -found.sign},
        {"score": found.score - tiny},
        {"score": found.score + tiny, "upper_bound": found.score + tiny},
        {"score": found.score - tiny, "upper_bound": found.score - tiny},
        {"upper_bound": found.score - tiny},
        {"upper_bound": found.score + tiny},
        {"allowance": found.allowance / 2},
        {"gradient_error": Fraction(1)},
        {"degree": 1},
        {"lam": 2.0},
        {"gradient_shift": 1000},
        {"data_hash": "0" * 64},
    ]
    assert holds(found, problem)
    assert [change for change in changes if holds(dataclasses.replace(found, **change), problem)] == []


@pytest.mark.parametrize("walk", ["prefixes", "sparse prefixes", "columns", "joined columns"])
@pytest.mark.parametrize("newton", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_each_walk_finds_a_lone_rival_wherever_it_is(walk, newton, seed, monkeypatch):
    """The claim is the true runner-up, right in every other way, so only a rival can refute it."""
    if walk in ("sparse prefixes", "joined columns"):
        for name in ("MAX_DENSE_CELLS", "MANY_TUPLES", "BLOCK_SIZE"):
            monkeypatch.setattr(_rivals, name, 0)
    random = np.random.default_rng(seed)
    coded = coded_gates(random, 120, 3, 3)
    gates = coded.by_gate().T
    residuals = random.integers(-9, 10, 120) + 40.0 * coded.support(
        random.choice(coded.n_gates, 1 + seed % 3)
    )
    residuals -= residuals.mean().round()
    hessians = random.integers(1, 9, 120) / 4 if newton else None
    scores = exact_scores(gates, residuals, hessians, 3)
    found = best_conjunction(gates, residuals, hessians=hessians)
    # This may be a tie, which then has the later spelling.
    (second, _), score = sorted(scores.items(), key=lambda item: -item[1])[1]
    rows = gates[:, second].all(axis=1)
    mean = residuals.sum() / hessians.sum() * hessians if newton else 0
    sign = 1 if (residuals - mean)[rows].sum() >= 0 else -1
    forged = dataclasses.replace(found, conjunction=second, score=score, upper_bound=score, sign=sign)
    monkeypatch.setattr(_verify, "_allowance", lambda *_: 0)
    forged, given = dataclasses.replace(forged, allowance=0), gates if "prefixes" in walk else coded
    assert not verify(forged, given, residuals, hessians=hessians)
    open_claim = dataclasses.replace(forged, optimal=False, upper_bound=found.score)
    assert verify(open_claim, given, residuals, hessians=hessians)
    too_low = dataclasses.replace(open_claim, upper_bound=found.score - Fraction(1, 2**300))
    assert not verify(too_low, given, residuals, hessians=hessians)


def test_other_data_is_rejected_even_where_the_winner_would_stand(problem):
    gates, residuals, hessians = problem
    found = solve(problem)
    flipped, nudged, swapped = gates.copy(), residuals.copy(), np.r_[1, 0, 2:80]
    flipped[5, 6] ^= True
    nudged[7, 0] = np.nextafter(nudged[7, 0], np.inf)
    assert not holds(found, (flipped, residuals, hessians))
    assert not holds(found, (gates, nudged, hessians))
    assert not holds(found, (gates[:-1], residuals, hessians))
    assert not holds(found, (np.pad(gates, ((0, 0), (0, 1))), residuals, hessians))
    assert not holds(found, (gates, residuals, np.ones(80) if hessians is None else None))
    assert not holds(found, [None if values is None else values[swapped] for values in problem])
    for same in (
        sparse.csc_matrix(gates),
        gates.astype(np.float32),
        np.asfortranarray(gates),
        gates.tolist(),
    ):
        assert holds(found, (same, residuals, hessians))


def test_a_certificate_from_the_first_release_still_verifies():
    gates, residuals = [[1, 1], [1, 0], [0, 1], [0, 0]], [6, -5, -4, 3]
    found = load(Path(__file__).with_name("certificate.json"))
    assert (found.conjunction, found.score) == ((0, 1), 2)
    assert verify(found, gates, residuals)


def test_an_edited_certificate_is_refused_or_judged_but_never_crashes(problem, tmp_path):
    found, path = solve(problem), tmp_path / "edited.json"
    oddities = [
        None,
        True,
        -1,
        0,
        7,
        2**70,
        -1100,
        1100,
        1e-320,
        1e308,
        float("nan"),
        "",
        "1/0",
        "1e999999999",
    ]
    oddities += ["9" * 3000, "9" * 5000, "-1", [], [[0]], [1, 1], [0.5], [2**70], ["a"], {}]
    content, accepted = found._to_json(), set()
    edits = [{key: value for key, value in content.items() if key != name} for name in content]
    for edit in edits + [content | {name: value} for name in content for value in oddities]:
        write_document(path, "Certificate", edit)
        try:
            loaded = load(path)
        except ValueError as error:
            assert "not a valid Certificate" in str(error)
            continue
        assert repr(loaded).startswith("Certificate(")
        if holds(loaded, problem) and loaded != found:
            accepted |= {name for name in content if edit[name] != content[name]}
    # The claim stays true at a higher degree here, and the correlation score ignores the hessians' scale.
    assert accepted <= {"degree", "hessian_shift"}


def test_a_damaged_file_is_refused(problem, tmp_path):
    found, path, random = solve(problem), tmp_path / "found.json", np.random.default_rng(0)
    found.save(path)
    whole = path.read_bytes().strip()
    assert json.loads(whole)["kind"] == "Certificate"
    for place in random.integers(len(whole), size=100):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"found\.json"):
                load(path)


def test_the_checker_imports_nothing_of_the_search():
    imported = {
        node.module.rpartition(".")[2]
        for path in Path(_verify.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("screening_plugins")
    }
    assert imported == {"_certificate", "_digest", "_matrix", "_claim", "_rivals"}
