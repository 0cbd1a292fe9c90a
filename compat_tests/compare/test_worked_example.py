"""The manual's way from a messy file to a served model, run as it is written."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from screening_plugins.compare import main

DOCS = Path(__file__).parents[2] / "docs"


def test_the_served_graph_and_the_explanation_agree_with_the_predictions(tmp_path, monkeypatch):
    section = (DOCS / "command.md").read_text("utf-8").split("\n## ")[1]
    commands, export, server = re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(shutil.copytree(DOCS / "data", tmp_path / "data"))
    for command in commands.splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(command)[1:])
    scored = pd.read_csv("scored.csv", dtype={"ID": str}).set_index("ID")
    assert scored["prediction"][["00201", "00202"]].tolist() == ["yes", "no"]

    exec(export, namespace := {})
    shares = namespace["model"].explain("new.csv")[0]
    risk = scored["probability_yes"]["00201"]
    assert dict(zip(shares.feature_names, shares.values, strict=True))["fee"] > 0
    assert math.exp(shares.values.sum() + shares.base_values) == pytest.approx(risk / (1 - risk))

    without_this_package = "import sys; sys.modules['screening_plugins'] = None\n"
    label, served = subprocess.check_output([sys.executable, "-c", without_this_package + server]).split()
    assert (label, float(served)) == (b"yes", pytest.approx(risk))
