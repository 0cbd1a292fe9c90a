import json
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost

from compat_tests.releases._outputs import outputs, read_rows
from screening_plugins import load
from screening_plugins._load import KINDS
from screening_plugins.lightgbm import ScreeningCallback as LightGBMCallback
from screening_plugins.xgboost import ScreeningCallback as XGBoostCallback

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("*/saved/*.json"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_every_kind_of_file_is_recorded_or_will_be_at_the_next_release():
    recorder = (HERE / "record.py").read_text(encoding="utf-8")
    upcoming = {kind for kind in KINDS if f"sp.{kind}(" in recorder or f"{kind}.json" in recorder}
    assert {read_json(path)["kind"] for path in FILES} | upcoming == set(KINDS)


@each_file
def test_an_old_file_gives_its_old_outputs(path):
    release = path.parent.parent
    then, now = read_json(release / "outputs.json")[path.stem], outputs(path, read_rows(release))
    assert set(then.pop("attributes", [])) <= set(now.get("attributes", []))
    for name, value in then.items():
        if np.asarray(value).dtype.kind == "f":
            # Not bit for bit, since `exp` rounds differently on other machines.
            np.testing.assert_allclose(now[name], value, rtol=1e-12, atol=1e-14)
        else:
            assert now[name] == value


@each_file
def test_an_old_file_survives_being_saved_again(path, tmp_path):
    load(path).save(tmp_path / "again.json")
    rows = read_rows(path.parent.parent)
    assert outputs(tmp_path / "again.json", rows) == outputs(path, rows)


@pytest.mark.parametrize("folder", sorted(HERE.glob("*/hosts")), ids=lambda folder: folder.parent.name)
def test_an_old_host_model_gives_its_history(folder):
    then = read_json(folder / "histories.json")
    now = {
        "xgboost": XGBoostCallback.from_model(xgboost.Booster(model_file=folder / "xgboost.json")),
        "lightgbm": LightGBMCallback.from_model(lightgbm.Booster(model_file=folder / "lightgbm.txt")),
    }
    for host, callback in now.items():
        for old, new in zip(then[host], callback.history_, strict=True):
            assert {key: new[key] for key in old} == pytest.approx(old, nan_ok=True)
