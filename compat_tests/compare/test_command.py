import json
import signal
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import cross_val_score

from screening_plugins.compare import _command, _schedule, _tuning, load_sample, load_table, main
from screening_plugins.compare._contenders import CONTENDERS, Entry
from screening_plugins.compare._folds import make_folds
from screening_plugins.compare._hosts import catboost, lightgbm
from screening_plugins.compare._metrics import METRICS
from screening_plugins.compare._time_limit import OutOfTime

HOSTILE = ["<script>alert(1)</script>", "=1+1", "[/bold]"]
QUICK = ("--folds", "2", "--threads", "1")


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *map(str, arguments)])
    return stop.value.code


def two_folds(sample):
    return [(fold.train, fold.test) for fold in make_folds(sample, 2, 0, METRICS["rmse"], [])]


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 2)), columns=HOSTILE[:2])
    frame[HOSTILE[2]] = np.where((frame > -0.3).all(axis=1), "<b>yes", "<b>no")
    frame["<img src=x>"] = 1
    frame["<u>day"] = pd.date_range("2024", periods=200)
    frame.to_csv(tmp_path / "<i>table.csv", index=False)
    return tmp_path / "<i>table.csv"


def test_the_demo_figures_are_those_of_an_independent_cross_validation(tmp_path, capsys):
    assert run(*QUICK, "--only", "lightgbm", "--json", tmp_path / "out.json") == 0
    summary = json.loads((tmp_path / "out.json").read_text())
    figures = {figures["name"]: figures for figures in summary["contenders"]}
    expected = -cross_val_score(
        LGBMRegressor(verbose=-1, n_jobs=1),
        *load_table(),
        cv=two_folds(load_sample()),
        scoring="neg_root_mean_squared_error",
    )
    defaults, screening = figures["LightGBM defaults"], figures["LightGBM screening"]
    np.testing.assert_allclose(defaults["fold_losses"], expected)
    assert defaults["loss_std"] == pytest.approx(expected.std(ddof=1))
    assert defaults["rounds"] == 100
    assert screening["pilot_curve"]
    assert not defaults["pilot_curve"]
    assert {row["column"] for row in summary["important_columns"][:2]} == {"bmi", "s5"}
    assert sum(row["rows"] for row in summary["calibration"]) == 442
    printed = capsys.readouterr().out
    assert f"{expected.mean():.4g}" in printed
    assert summary["verdict"]["headline"] in printed


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_in_itself_and_names_stay_text(table, tmp_path, capsys):
    only = ("--only", "trainer", "--only", "rule")
    assert run(table, "--target", HOSTILE[2], *QUICK, *only, "--report", tmp_path / "out.html") == 0
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "img", "b", "i", "u", "link"}
    assert all(link.startswith("#") for link in page.links)
    for text in (
        *HOSTILE,
        "<b>yes",
        "<img src=x>",
        "<i>table.csv",
        "Held-out loss",
        "Predicted probability",
        "model.fit(",
    ):
        assert text in page.text
    assert HOSTILE[2] in capsys.readouterr().out


def summary_of(frame, folder, *arguments):
    frame.to_parquet(folder / "table.parquet")
    files = folder / "table.parquet", "--target", "y", "--json", folder / "out.json"
    assert run(*files, *QUICK, *arguments) == 0
    return json.loads((folder / "out.json").read_text())


def coin_flips(n_rows):
    random = np.random.default_rng(0)
    return (
        pd.DataFrame(random.normal(size=(n_rows, 4))).add_prefix("x").assign(y=random.integers(0, 2, n_rows))
    )


def test_memorising_copies_wins_nothing(tmp_path):
    frame = coin_flips(200).sample(800, replace=True, random_state=0).reset_index(drop=True)
    summary = summary_of(frame, tmp_path, "--only", "lightgbm defaults", "--only", "lightgbm early")
    assert summary["contenders"][0]["loss"] > 0.65
    assert summary["contenders"][0]["rounds"] < 20
    assert summary["verdict"]["use"] is None


def test_a_group_is_named_and_when_it_is_given_memorising_it_wins_nothing(tmp_path, capsys):
    frame = coin_flips(100).loc[np.repeat(np.arange(100), 8)].reset_index(names="who")
    frame[list("abcdef")] = np.random.default_rng(1).normal(size=(800, 6))  # so its rows are no near copies
    options = "--only", "lightgbm defaults", "--metric", "auc"
    assert summary_of(frame, tmp_path, *options)["contenders"][0]["score"] > 0.95
    assert "--group 'who'" in capsys.readouterr().out
    summary = summary_of(frame, tmp_path, *options, "--group", "who")
    assert summary["contenders"][0]["score"] < 0.65
    assert (summary["metric"], summary["cautions"]) == ("AUC", [])


def test_an_exposure_is_an_offset_and_the_constant_is_the_overall_rate(tmp_path):
    random = np.random.default_rng(0)
    frame = coin_flips(600).assign(years=random.uniform(0.1, 9, 600))
    frame["y"] = random.poisson(frame["years"] * np.exp(frame["x0"] / 2))
    summary = summary_of(
        frame,
        tmp_path,
        "--exposure",
        "years",
        "--only",
        "constant",
        "--only",
        "lightgbm bag",
        "--report",
        tmp_path / "out.html",
    )
    assert "Actual rate" in (tmp_path / "out.html").read_text(encoding="utf-8")
    deviance = 0
    for train, test in two_folds(load_sample(tmp_path / "table.parquet", "y", exposure="years")):
        expected = frame["years"][test] * frame["y"][train].sum() / frame["years"][train].sum()
        deviance += len(test) * mean_poisson_deviance(frame["y"][test], expected)
    model, constant = summary["contenders"]
    assert constant["loss"] == pytest.approx(deviance / frame["years"].sum())
    assert model["loss"] < 0.7 * constant["loss"]
    assert summary["important_columns"][0]["column"] == "x0"


def test_a_class_that_appears_late_stops_no_contender(tmp_path):
    frame = coin_flips(300).assign(day=range(300), y=[0, 2] * 100 + [0, 1, 2, 1] * 25)
    summary = summary_of(
        frame, tmp_path, "--time", "day", "--only", "xgboost early", "--only", "lightgbm early"
    )
    assert (len(summary["contenders"]), summary["failures"]) == (2, {})
    assert "lack: 12" in summary["notes"][-1]


def test_a_large_table_is_sampled_only_if_it_is_too_slow(tmp_path, monkeypatch, capsys):
    def slow_on_many_rows(sample, options):
        if len(sample) > 200:
            raise OutOfTime
        return lightgbm(sample, options)

    monkeypatch.setattr(_schedule, "SMALLEST_SAMPLE", 100)
    monkeypatch.setattr(_command, "CONTENDERS", [Entry("quick", lightgbm), Entry("slow", slow_on_many_rows)])
    assert summary_of(coin_flips(800), tmp_path, "--only", "quick")["rows"] == 800
    summary = summary_of(coin_flips(800), tmp_path, "--only", "slow")
    assert (summary["rows"], summary["winner"]) == (200, "slow")
    assert "only a random 200 of the 800 rows" in capsys.readouterr().out


def raising(error):
    def contender(sample, options):
        raise error

    return contender


@pytest.mark.parametrize(
    ("error", "status", "finished", "message"),
    [
        (MemoryError("too big"), 0, {"first", "last"}, "second failed. MemoryError: too big"),
        (KeyboardInterrupt(), 130, {"first"}, "Interrupted"),
    ],
)
def test_a_failure_or_ctrl_c_keeps_the_finished_results(
    error, status, finished, message, monkeypatch, tmp_path, capsys
):
    entries = Entry("first", lightgbm), Entry("second", raising(error)), Entry("last", lightgbm)
    monkeypatch.setattr(_command, "CONTENDERS", entries)
    assert run(*QUICK, "--json", tmp_path / "out.json") == status
    assert {
        figures["name"] for figures in json.loads((tmp_path / "out.json").read_text())["contenders"]
    } == finished
    assert message in capsys.readouterr().out


@pytest.mark.parametrize("on_ctrl_c", [signal.default_int_handler, signal.SIG_IGN])
def test_a_contender_that_would_pass_the_time_limit_is_stopped_and_named(on_ctrl_c, monkeypatch, capsys):
    def endless(sample, options):
        return catboost(sample, options).updated(n_estimators=100_000, learning_rate=0.01)

    monkeypatch.setattr(_command, "CONTENDERS", [Entry("catboost forever", endless)])
    before = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        assert run(*QUICK, "--minutes", 0.01) == 1
    finally:
        assert signal.signal(signal.SIGINT, before) == on_ctrl_c
    printed = capsys.readouterr()
    assert "too slow for --minutes 0.01: catboost forever" in printed.out
    assert "Fitting catboost forever (1 of 1)" in printed.err


def test_the_tuning_run_is_waited_for(monkeypatch, tmp_path):
    monkeypatch.setattr(_tuning, "TRIALS", 2)
    outputs = "--json", tmp_path / "out.json", "--report", tmp_path / "out.html"
    assert run(*QUICK, "--only", "rule", "--tuned", "--minutes", 0, *outputs) == 0
    summary = json.loads((tmp_path / "out.json").read_text())
    assert (summary["winner"], summary["skipped"]) == ("LightGBM tuned", ["Rule model"])
    assert "--minutes 0: Rule model" in Page((tmp_path / "out.html").read_text(encoding="utf-8")).text


def test_a_run_with_no_result_fails_and_leaves_old_output_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(_command, "CONTENDERS", [Entry("broken", raising(RuntimeError("no")))])
    (tmp_path / "old.json").write_text("old")
    assert run(*QUICK, "--json", tmp_path / "old.json", "--report", tmp_path / "new.html") == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.json", "old")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--json", "absent/out.json"], "cannot be written"),
        (["--report", "."], "cannot be written"),
        (["--json", "out", "--report", "./out"], "given twice"),
        (["<i>table.csv", "--target", "=1+1", "--json", "<i>table.csv"], "given twice"),
        (["<i>table.csv"], "--target"),
        (["<i>table.csv", "--target", "=1+2"], "Did you mean '=1+1'"),
        (["absent.csv", "--target", "y"], "no file"),
        (["--only", "forest"], CONTENDERS[1].name),
        (["--metric", "auc"], "Choose rmse or mae"),
        (["--group", "sex"], "3 folds need as many groups, and there are 2"),
        (["--task", "ranking"], "classification or regression"),
    ],
)
def test_a_mistake_is_named_before_any_fit(arguments, cause, table, monkeypatch, capsys):
    monkeypatch.chdir(table.parent)
    monkeypatch.setattr(_command, "run_contenders", None)
    assert run(*arguments) == 2
    assert cause in capsys.readouterr().err


def test_a_missing_host_names_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "catboost", None)
    assert run() == 2
    assert 'pip install ".[compare]"' in capsys.readouterr().err


def test_without_the_extra_the_command_names_the_install_command():
    code = "import sys; sys.modules['typer'] = None; from screening_plugins.compare import main; main()"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 1
    assert 'pip install ".[compare]"' in ended.stderr
    assert "Traceback" not in ended.stderr
