"""The package as users get it: built from the last commit, and installed outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging
ROOT = Path(__file__).parents[2]
UV = [Path(sys.executable).with_name("uv"), "--system-certs", "--quiet"]
PINS = ROOT / ".ci" / "constraints.txt"
CPU_XGBOOST = ["--excludes", ROOT / ".ci" / "replaced.txt", "xgboost-cpu"]

START = """
import sys, numpy as np, screening_plugins as sp
assert sp.__file__.startswith(sys.prefix)
X = np.random.default_rng(0).normal(size=(300, 3))
y = (X[:, 0] > 0).astype(float)
"""
JOBS = {
    "": """
for model in sp.ScreeningClassifier(), sp.RuleClassifier(3):
    model.fit(X, y).save("model.json")
    assert sp.load("model.json").score(X, y) > 0.9
""",
    "xgboost": """
import xgboost
from screening_plugins.xgboost import ScreeningCallback
model = xgboost.XGBClassifier(n_estimators=2000, callbacks=[ScreeningCallback()]).fit(X, y)
assert model.get_booster().num_boosted_rounds() < 2000 and model.score(X, y) > 0.9
assert sp.RuleRegressor(1).fit(X, y).to_xgboost().num_boosted_rounds() == 1
""",
    "lightgbm": """
import lightgbm
from screening_plugins.lightgbm import ScreeningCallback
model = lightgbm.LGBMClassifier(n_estimators=2000).fit(X, y, callbacks=[ScreeningCallback()])
assert model.booster_.num_trees() < 2000 and model.score(X, y) > 0.9
assert sp.RuleRegressor(1).fit(X, y).to_lightgbm().num_trees() == 1
""",
    "catboost": """
import catboost
from screening_plugins.catboost import make_pool
pool = make_pool(X, y, sp.ConjunctionFeatures(2, 3, False).fit(X, y))
assert catboost.CatBoostClassifier(10, verbose=0).fit(pool).score(pool) > 0.9
""",
    "dask": """
import dask.array as da, distributed
with distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
    features = sp.ConjunctionFeatures(2, 3, False).fit(da.from_array(X, (150, 3)), da.from_array(y, 150))
assert features.rules_ == sp.ConjunctionFeatures(2, 3, False).fit(X, y).rules_
""",
}
MISSING = {
    "xgboost": "import screening_plugins.xgboost",
    "lightgbm": "import screening_plugins.lightgbm",
    "catboost": "sp.RuleRegressor(1).fit(X, y).to_catboost()",
    "triton": "sp.ScreeningRegressor(device='cuda').fit(X, y)",
    "compare": "import screening_plugins.compare; screening_plugins.compare.main(['compare'])",
}


def run(*command, cwd, fails=False, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | variables
    ended = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert (ended.returncode != 0) == fails, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


class User:
    """One environment for all the tests. Each install removes whatever it does not need."""

    def __init__(self, home):
        self.home, self.bin = home, home / "env" / "bin"
        run(*UV, "venv", "--python", sys.executable, "env", cwd=home)

    def install(self, source, extra="", *more, **options):
        requirement = f"screening-plugins[{extra}] @ {source}"
        pins = ["--constraints", PINS, "--build-constraints", PINS]
        cpu_xgboost = CPU_XGBOOST if extra in ("xgboost", "compare", "all") else []
        command = ["pip", "install", "--exact", "--python", self.bin / "python", *pins, *cpu_xgboost]
        return run(*UV, *command, requirement, *more, cwd=self.home, **options)

    def python(self, code, **options):
        return run(self.bin / "python", "-c", START + code, cwd=self.home, **options)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="module")
def sdist(user):
    run("git", "clone", ROOT, "clone", cwd=user.home)
    run(*UV, "build", "--sdist", "--build-constraints", PINS, "--out-dir", ".", "clone", cwd=user.home)
    return next(user.home.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(user, sdist):
    """Repaired, as cibuildwheel does."""
    run(*UV, "build", "--wheel", "--build-constraints", PINS, "--out-dir", "built", sdist, cwd=user.home)
    repair = ["tool", "run", "--with", "patchelf", "auditwheel", "repair", "--wheel-dir", "."]
    run(*UV, *repair, *user.home.glob("built/*.whl"), cwd=user.home)
    return next(user.home.glob("*.whl"))


def test_without_a_compiler_the_build_says_what_to_install(user, sdist):
    output = user.install(sdist.as_uri(), fails=True, CC="no-such-cc")
    assert "needs a C compiler" in output and "build-essential" in output


def test_the_wheel_holds_what_it_should_and_no_more(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "-cp311-abi3-manylinux" in wheel.name
    run(*UV, "tool", "run", "abi3audit", "--strict", wheel, cwd=wheel.parent)
    assert {"py.typed", "LICENSE", "report.html", "_binding.abi3.so"} <= {Path(name).name for name in names}
    folders = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert folders == {"screening_plugins", "triton_backend"}
    assert not [name for name in names if name.endswith((".c", ".h"))]


@pytest.mark.parametrize("extra", JOBS)
def test_each_extra_works_alone(user, wheel, extra):
    user.install(wheel.as_uri(), extra)
    user.python(JOBS[extra])


@pytest.mark.parametrize("extra", MISSING)
def test_a_missing_extra_names_its_install_command(user, wheel, extra):
    user.install(wheel.as_uri())
    assert f'pip install ".[{extra}]"' in user.python(MISSING[extra], fails=True)


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_each_form_runs_the_demo(user, wheel, form):
    """The wheel was built from the sdist. It is installed and run with no program in reach but its own."""
    alone = {"PATH": str(user.bin), "CC": "no-such-cc"}
    if form == "wheel":
        user.install(wheel.as_uri(), "compare", "--only-binary", ":all:", **alone)
    else:
        user.install(f"git+{user.home.as_uri()}/clone", "compare")
    outputs = ["--json", f"{form}.json", "--report", f"{form}.html"]
    run(user.bin / "screening-plugins", "compare", *outputs, cwd=user.home, **alone)
    figures = json.loads((user.home / f"{form}.json").read_text(encoding="utf-8"))
    assert {"XGBoost screening", "LightGBM screening"} <= {row["name"] for row in figures["contenders"]}
    assert not figures["failures"]
    assert figures["verdict"]["headline"] in (user.home / f"{form}.html").read_text(encoding="utf-8")


def test_the_triton_extra_works_alone(user, wheel):
    # As in the Makefile, torch comes through pip.
    user.install(wheel.as_uri(), "", "pip")
    run(user.bin / "pip", "install", "--no-compile", "torch==2.13.0", f"{wheel}[triton]", cwd=user.home)
    job = """
settings = {"n_estimators": 1, "max_depth": 1, "num_bins": 4, "tree_type": "non_oblivious"}
on_gpu, on_cpu = (sp.ScreeningBooster(**settings, device=name).fit(X, y) for name in ("cuda", "cpu"))
assert np.allclose(on_gpu.predict(X), on_cpu.predict(X))
"""
    user.python(job, TRITON_INTERPRET="1")
