import csv
import html
import io
import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import screening_plugins as sp
from screening_plugins._files import read_document, write_document
from screening_plugins.compare import _hosts, _saving, load_sample, main
from screening_plugins.compare._contenders import CONSTANT, CONTENDERS
from screening_plugins.compare._problem import read_problem
from screening_plugins.compare._source import Source
from screening_plugins.data.files import _grid, _reader

pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
RANDOM, N_ROWS = np.random.default_rng(0), 150
ROWS = pd.DataFrame(
    {
        "id": [f"{row:05}" for row in range(N_ROWS)],
        "town": RANDOM.choice(["Lima", "Oslo", None], N_ROWS),
        "size": RANDOM.normal(size=N_ROWS).round(4),
        "day": pd.to_datetime(RANDOM.integers(19_000, 19_500, N_ROWS), unit="D"),
    }
)
SIGNAL = ROWS["size"] + (ROWS["town"] == "Oslo") + RANDOM.normal(size=N_ROWS) / 4
TARGETS = {
    "binary": np.where(SIGNAL > 0, "Yes", "no"),
    "classes": pd.qcut(SIGNAL, 3, [7, 8, 10]),
    "numbers": SIGNAL,
}


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("new.csv", index=False)


def fitted(y, *options, rows=ROWS, command="fit"):
    rows.assign(y=y).to_csv("train.csv", index=False)
    assert run(command, "train.csv", "--target", "Y", "--save", "model.json", "--threads", 1, *options) == 0
    return sp.load("model.json")


def predicted(name="out.csv", table="new.csv"):
    assert run("predict", "model.json", table, "--output", name) == 0
    return pd.read_csv(name, dtype={"id": str, "prediction": str}) if "csv" in name else pd.read_parquet(name)


def test_fit_saves_the_trainer_and_predict_writes_its_answers_beside_the_rows(capsys):
    model, written = fitted(TARGETS["binary"], "--metric", "auc"), predicted()
    X = ROWS.drop(columns="id").astype({"town": "category"})
    direct = sp.ScreeningClassifier(scoring="roc_auc").fit(X, TARGETS["binary"])
    assert [*written] == [*ROWS, "prediction", "probability_Yes", "probability_no"]
    assert written["id"].tolist() == ROWS["id"].tolist()
    assert written["prediction"].tolist() == model.predict(ROWS).tolist() == direct.predict(X).tolist()
    np.testing.assert_allclose(written.iloc[:, -2:], direct.predict_proba(X))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba("new.csv"), direct.predict_proba(X)
    )
    capsys.readouterr()
    assert run("predict", "model.json", "new.csv") == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"id": str}), written
    )


@pytest.mark.parametrize(
    ("entry", "task"),
    [
        (entry, task)
        for index, entry in enumerate(CONTENDERS)
        for task in (TARGETS if "early" in entry.name else [[*TARGETS][index % 3]])
        if entry is not CONSTANT
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_contender_predicts_after_saving_as_before_and_is_explained(entry, task, monkeypatch):
    quick = lambda prefix, sample, make=_hosts.estimator, **given: make(  # noqa: E731
        prefix, sample, **given, **({"n_estimators": 30} if "catboost" in prefix else {})
    )
    monkeypatch.setattr(_hosts, "estimator", quick)
    ROWS.assign(y=TARGETS[task]).to_csv("train.csv", index=False)
    problem, options = read_problem(Source("train.csv", "y")), _hosts.FitOptions()
    _saving.fit_whole(entry, problem, options).save("model.json")
    model, recipe = sp.load("model.json"), entry.contender(problem.sample, options)
    expected = recipe.predict(recipe.fit(problem.sample), problem.sample)
    if task == "numbers":
        np.testing.assert_allclose(margins := model.predict(ROWS), expected, atol=1e-6)
    else:
        probabilities = model.predict_proba(ROWS)
        assert np.mean(model.predict(ROWS) == TARGETS[task]) > 0.7
        if task == "classes" or list(model.classes_) == problem.classes:
            np.testing.assert_allclose(probabilities, expected, atol=1e-6)
        margins = np.log(probabilities[:, 1] / probabilities[:, 0])
    shares = model.explain(ROWS)
    sums = shares.values.sum(axis=1) + shares.base_values
    assert shares.feature_names == ["town", "size", "day"]
    np.testing.assert_allclose(sums[:, 1] - sums[:, 0] if task == "classes" else sums, margins, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "labels"),
    [(["FALSE", "TRUE"], [False, True]), (["007", "010"], ["007", "010"]), (["-1", "1"], [-1, 1])],
)
def test_labels_come_back_in_the_files_own_words(words, labels):
    is_high = (ROWS["size"] > 0).astype(int)
    model = fitted(np.take(words, is_high), "--only", "xgboost defaults")
    assert predicted()["prediction"].tolist() == np.take(words, is_high).tolist()
    assert predicted("out.parquet")["prediction"].tolist() == np.take(labels, is_high).tolist()
    assert model.classes_.tolist() == labels


def test_text_stays_text_in_a_spreadsheet_and_whole_in_parquet():
    fitted(np.where(SIGNAL > 0, "=yes()", "@no"), "--only", "lightgbm defaults")
    notes = np.resize(["=1+1", "+cmd|x", "-2+3", "-12.5", "-", 'say "a, b"\nagain'], N_ROWS)
    ROWS.assign(**{"=note": notes, "prediction": "old"}).to_csv("new.csv", index=False)
    predicted()
    with open("out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[4:] == [
        "'=note",
        "prediction (input)",
        "prediction",
        "probability_=yes()",
        "probability_@no",
    ]
    assert [row[4] for row in rows[:6]] == ["'=1+1", "'+cmd|x", "'-2+3", *notes[3:6]]
    assert {row[6] for row in rows} == {"'=yes()", "'@no"}
    assert predicted("out.parquet")["=note"].tolist() == notes.tolist()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_batches_change_nothing_and_a_late_error_leaves_the_old_output(name, monkeypatch, tmp_path, capsys):
    fitted(SIGNAL, "--only", "lightgbm defaults")
    ROWS.assign(extra=pd.array([*range(149), None], "Int16")).to_parquet("new.parquet")
    whole = predicted(name, "new.parquet")
    monkeypatch.setattr(_grid, "BATCH_ROWS", 30)
    monkeypatch.setattr("screening_plugins.data.files._file.BATCH_ROWS", 30)
    monkeypatch.setattr(_reader, "BATCH_CELLS", 1)
    pd.testing.assert_frame_equal(predicted(name, "new.parquet"), whole)
    ROWS.assign(size=[*ROWS["size"][1:], "#DIV/0!"]).to_csv("new.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run("predict", "model.json", "new.csv", "--output", name) == 2
    assert "row 151 holds '#DIV/0!'" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_with_an_exposure_the_prediction_is_a_count():
    rows = ROWS.assign(years=RANDOM.uniform(1, 20, N_ROWS))
    counts = RANDOM.poisson(np.exp(ROWS["size"] / 2) * rows["years"])
    model = fitted(counts, "--exposure", "years", "--only", "lightgbm defaults", rows=rows)
    assert model.predict(rows).sum() == pytest.approx(counts.sum(), rel=0.05)
    np.testing.assert_allclose(model.predict(rows.assign(years=2 * rows["years"])), 2 * model.predict(rows))
    with pytest.raises(ValueError, match="lacks: 'years'"):
        model.predict(ROWS)


def test_compare_saves_the_model_that_it_advises(tmp_path):
    options = "--only", "lightgbm defaults", "--only", "rule", "--folds", 2, "--json", "out.json"
    model = fitted(SIGNAL, *options, command="compare")
    assert model.name == json.loads((tmp_path / "out.json").read_text())["verdict"]["use"]


def test_a_planted_ratio_is_listed_in_the_report_and_kept_by_fit(tmp_path, capsys):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.lognormal(size=(600, 3)), columns=["<debt>", "income", "age"])
    y = (rows["<debt>"] / rows["income"] * random.lognormal(0, 0.1, 600) > 1).astype(int)
    model = fitted(y, "--features", "--folds", 2, "--report", "out.html", rows=rows)
    assert model.name == "Screening trainer, features"
    (ratio, *_), printed = model.features_.expressions_, capsys.readouterr().out
    assert "<debt>" in ratio and "income" in ratio and f"It added {ratio!r}" in printed
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "Columns added by Screening trainer, features" in page and html.escape(ratio) in page


def test_a_placeholder_is_named_and_once_declared_is_a_gap_in_every_later_table(capsys):
    rows = ROWS.assign(size=ROWS["size"].mask(ROWS.index % 10 == 0, -999))
    y = SIGNAL.mask(ROWS.index < 3, 9999)
    fitted(y, "--only", "lightgbm defaults", rows=rows)
    printed = capsys.readouterr().out
    assert "9999 looks like a placeholder in the target 'y'" in printed and "--missing 'size=-999'" in printed
    model = fitted(y, "--only", "lightgbm defaults", "--missing", "size=-999", "--missing", 9999, rows=rows)
    assert "placeholder" not in capsys.readouterr().out
    assert model.transform(rows)["size"].isna().sum() == 15 and model.predict(rows).max() < 5
    assert len(load_sample("train.csv", "y", missing="9999")) == N_ROWS - 3


def test_the_graph_knows_letter_cases_and_placeholders():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = fitted(TARGETS["binary"], "--missing", -999, "--missing", 999)
    rows = ROWS.assign(town=ROWS["town"].str.upper(), size=ROWS["size"].mask(ROWS.index % 3 == 0, -999))
    feeds = {
        "town": rows[["town"]].fillna("").to_numpy(object),
        "size": rows[["size"]].to_numpy(),
        "day": rows[["day"]].to_numpy("M8[s]").astype(float),
    }
    labels, probabilities = onnxruntime.InferenceSession(model.to_onnx().SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(probabilities, model.predict_proba(rows))
    assert labels.tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "new.csv", "--target", "size"], "--save"),
        (["fit", "new.csv", "--target", "size", "--save", "new.csv"], "given twice"),
        (["fit", "new.csv", "--target", "size", "--save", "m", "--only", "constant"], "not saved"),
        (["fit", "new.csv", "--target", "size", "--save", "m", "--missing", "sise=1"], "Did you mean 'size'"),
        (["predict", "new.csv", "model.json"], "not JSON"),
        (["predict", "absent.json", "new.csv"], "no file"),
        (["predict", "model.json", "new.csv", "--output", "new.csv"], "given twice"),
        (["predict", "model.json", "new.csv", "--output", "out.xlsx"], ".csv or .parquet"),
        (["predict", "model.json", "new.csv"], "holds a RuleRegressor"),
    ],
)
def test_a_mistake_is_named(arguments, cause, capsys):
    sp.RuleRegressor(max_rules=1).fit(ROWS[["size"]], SIGNAL).save("model.json")
    assert run(*arguments) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content["estimator"].__setitem__(0, "os.system"),
        lambda content: content["estimator"][1].update(host="pickle"),
        lambda content: content["estimator"][1].update(data="AAAA"),
        lambda content: content["reader"]["columns"][0].update(kind="code"),
        lambda content: content["reader"]["target"]["categories"].pop(),
    ],
)
def test_a_file_chooses_no_code_and_is_checked(edit):
    fitted(TARGETS["binary"], "--only", "lightgbm defaults")
    kind, content = read_document("model.json")
    edit(content)
    write_document("model.json", kind, content)
    with pytest.raises(ValueError, match="not a valid TableModel"):
        sp.load("model.json")


def test_a_time_limit_that_a_fit_cannot_keep_is_refused(capsys):
    ROWS.assign(y=SIGNAL).to_csv("train.csv", index=False)
    assert run("fit", "train.csv", "--target", "y", "--save", "m.json", "--only", "rule", "--minutes", 1) == 2
    assert "--minutes only for the trainer" in capsys.readouterr().err


def test_long_identifiers_in_parquet_keep_their_digits():
    fitted(SIGNAL)
    keys = {"a": pa.array([2**63 + 1, None], pa.uint64()), "b": pa.array([Decimal(10**20 + 1), None])}
    pq.write_table(pa.table({**ROWS[:2], **keys}), "new.parquet")
    predicted("out.parquet", "new.parquet")
    written = pq.read_table("out.parquet").to_pylist()[0]
    assert (written["a"], int(written["b"])) == (2**63 + 1, 10**20 + 1)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced():
    fitted(SIGNAL)
    ROWS[:3].to_csv("new.csv", index=False)
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert run("predict", "model.json", "new.csv", "--output", "pipe") == 0
        assert len(pd.read_csv(pipe)) == 3


@pytest.mark.parametrize("option", ["--json", "--report"])
def test_a_full_disk_leaves_the_old_report(option, monkeypatch, capsys):
    def fail(_):
        raise OSError("No space left")

    Path("old").write_text("kept")
    monkeypatch.setattr(os, "fsync", fail)
    assert run("compare", "--only", "constant", option, "old") == 2
    assert Path("old").read_text() == "kept" and "No space left" in capsys.readouterr().err
