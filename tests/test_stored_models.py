"""What a stored model needs, keeps and refuses, and its file."""

import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import envdiff
from envdiff.interfaces.cli import main

VERSION_1 = Path(__file__).parent / "stored" / "version-1.envdiff"
# Exactly: Y = level + 2 * (X - 3), with the levels 10 for "a" and 20 for "b".
SALES = {"Store": ["a", "a", "b", "b"], "X": [1, 3, 2, 6], "Y": [6, 10, 18, 26], "Note": ["p", "q", "r", "secret"]}
BLOCK = """autodiff Sales with
  params Stores.Level, slope auto
  export Sales.Fitted = Stores.Level + slope * Sales.Centred
  return (Sales.Fitted - Sales.Y)^2
"""
CENTRED = "Sales.Centred = Sales.X - avg(Sales.X)\n"
GROUPED = f"table Stores[store] = by Sales.Store\n{CENTRED}{BLOCK}"
READS = """read "stores.csv" as Stores[store] with
  Store : text
  Size : number
read "sales.csv" as Sales expect [store, date] with
  Store : text
  Date : date
  X : number
  Y : number
"""


def model_of(script, **inputs):
    return envdiff.run(script, inputs={"Sales": SALES} | inputs).model()


def fitted(model, stores, xs, **inputs):
    return model.predict({"Sales": {"Store": stores, "X": xs}} | inputs)["Sales.Fitted"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "stores.csv").write_text("Store,Size\nb,2\nidle,3\na,1\n")
    pd.DataFrame(SALES | {"Date": ["2024-01-01"] * 4}).to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "sales.csv").write_text("X,Store\n4,b\n0,a\n")
    return tmp_path


def test_it_keeps_the_mean_and_matches_by_key():
    model = model_of(GROUPED)
    assert (model.exports, model.needs) == (["Sales.Fitted"], {"Sales": ["Store", "X"]})
    assert_allclose(fitted(model, ["b"], [100]), [214])
    assert_allclose(fitted(pickle.loads(pickle.dumps(model)), ["b", "a"], [3, 3]), [20, 10])
    assert fitted(model, [], []).tolist() == []
    with pytest.raises(envdiff.EnvdiffError, match='"c" of `Stores` is unknown.*`Stores.Level`'):
        fitted(model, ["a", "c"], [1, 1])


def test_a_long_table_is_scored_in_strips_to_the_same_end(monkeypatch):
    monkeypatch.setattr("envdiff.evaluate.stored.strips.STRIP_LINES", 4)
    model, xs = model_of(GROUPED), np.arange(11)
    assert_allclose(fitted(model, ["a"] * 6 + ["b"] * 5, xs), np.where(xs < 6, 10, 20) + 2 * (xs - 3))
    with pytest.raises(envdiff.EnvdiffError, match="on line 10 of `Sales`"):
        fitted(model, ["a"] * 11, np.where(xs == 9, 1e308, xs))


def test_a_list_of_keys_is_not_read_again(folder):
    model = envdiff.run(READS + CENTRED + BLOCK, data=folder).model()
    assert model.needs == {"Sales": ["Store", "X"]}
    assert_allclose(model.predict(data=folder / "new")["Sales.Fitted"], [22, 4])
    with pytest.raises(envdiff.EnvdiffError, match='"c" on line 1 of `Sales` is not in `Stores`'):
        fitted(model, ["c"], [1])


def test_a_new_key_is_an_error_only_where_it_is_used(folder):
    model = envdiff.run(READS + "Sales.Centred = Sales.X - 3 + 0 * Stores.Size\n" + BLOCK, data=folder).model()
    stores = {"Store": ["c", "a"], "Size": [1, 1]}
    assert_allclose(fitted(model, ["a"], [3], Stores=stores), [10])
    with pytest.raises(envdiff.EnvdiffError, match='"c" of `Stores` is unknown'):
        fitted(model, ["c"], [3], Stores=stores)


def test_a_key_that_no_line_touched_is_unknown(folder):
    model = envdiff.run(READS + CENTRED + BLOCK, data=folder).model()
    with pytest.raises(envdiff.EnvdiffError, match='"idle" of `Stores` is unknown'):
        fitted(model, ["idle"], [1])


@pytest.mark.parametrize("head", ["table Stores[store] = by Sales.Store\n", READS.replace(", date", "")])
def test_a_new_key_of_a_random_effect_gets_the_mean(head):
    generator = np.random.default_rng(1)
    codes = np.arange(60) % 6
    sales = {"Store": [f"s{code}" for code in codes], "X": codes, "Y": codes + generator.normal(size=60)}
    block = """autodiff Sales with
  params mean auto
  params spread, noise in [0 ..] auto
  params Stores.Level ~ normal(mean, spread)
  export Sales.Fitted = Stores.Level
  return -loglikelihood.normal(Sales.Fitted, noise, Sales.Y)
"""
    inputs = {"Sales": sales | {"Date": ["2024-01-01"] * 60}}
    inputs |= {"Stores": {"Store": sales["Store"][:6], "Size": range(6)}} if "read" in head else {}
    result = envdiff.run(head + block, inputs=inputs)
    # In a balanced design the mean is that of all lines.
    expected = [sales["Y"].mean(), result["Stores.Level"][2]]
    assert_allclose(fitted(result.model(), ["new", "s2"], [0, 0]), expected, rtol=1e-6)


def test_an_unknown_key_of_a_lookup_is_named():
    script = """table Stores[store] = by Sales.Store
table Kinds = extend.range(2)
autodiff Sales with
  params Stores.Level auto
  export Sales.Fitted = sum(Kinds.N * Stores.Level[Sales.Store])
  return (Sales.Fitted - Sales.Y)^2
"""
    assert_allclose(fitted(model_of(script), ["b"], [0]), [22])
    with pytest.raises(envdiff.EnvdiffError, match='no line with the key "c"'):
        fitted(model_of(script), ["b", "c"], [0, 0])


SMOOTHING = """
table Skus[sku] = by Sales.Store
expect Sales.date = Sales.When
{}
table SD = cross(Skus, Day)
SD.Y = sum(Sales.Y)
SD.Total = cumsum(SD.Y) by sku scan date
autodiff Skus epochs: 1 learningRate: 0 with
  params Skus.Weight auto(0.5, 0)
  level = 0
  Day.Level = each Day scan date
    keep level
    level = level + Skus.Weight * (SD.Y - level)
    return level
  export Skus.Next = level + max(SD.Total)
  return sum((Day.Level - SD.Y)^2)
"""


def dated(*days):
    return {"When": np.datetime64("2024-01-01") + np.array(days)}


def test_a_recurrence_runs_on_an_observations_new_lines():
    model = model_of(SMOOTHING.format(""), Sales=SALES | dated(0, 1, 0, 1))
    new = {"Store": ["b"] * 3, "Y": [8, 4, 2]} | dated(7, 8, 9)
    assert model.predict({"Sales": new})["Skus.Next"].tolist() == [3 + 14]


def test_observations_may_not_set_one_anothers_calendar():
    ragged = SALES | dated(0, 1, 1, 2)
    with pytest.raises(envdiff.EnvdiffError, match="keep span date"):
        model_of(SMOOTHING.format(""), Sales=ragged)
    with pytest.raises(envdiff.EnvdiffError, match="keep span date"):
        model_of(SMOOTHING.format(""), Sales=SALES | dated(0, 1, 0, 1)).predict({"Sales": ragged})
    spanned = SMOOTHING.format("last = date(2024, 1, 3)\nkeep span date = [date(2024, 1, 1) .. last]")
    alone = {"Sales": {"Store": ["a"], "Y": [8]} | dated(1), "last": np.datetime64("2024-01-04")}
    assert model_of(spanned, Sales=ragged).predict(alone)["Skus.Next"].tolist() == [1 + 8]


def test_the_classes_of_a_label_are_kept():
    script = """
table Seen = by Sales.Store
Seen.Name = same(Sales.Store)
table Classes = with
  [| Seen.Name as Name |]
table SC = cross(Sales, Classes)
autodiff Sales epochs: 3 with
  params Classes.W auto
  export SC.P = exp(Classes.W * Sales.X - logSumExp(Classes.W * Sales.X))
  return -log(sum(SC.P) when (Classes.Name == Sales.Store))
"""
    result = envdiff.run(script, inputs={"Sales": SALES})
    odds = np.exp(result["Classes.W"] * 5)
    assert_allclose(result.model().predict({"Sales": {"X": [5]}})["SC.P"], odds / odds.sum())


@pytest.mark.parametrize(
    "step, reason",
    [
        ("Sales.Centred = rank() scan Sales.X", "other observations"),
        ("Sales.Centred = cumsum(Sales.X) by Sales.Store scan Sales.X", "other observations"),
        ("Sales.Centred = Sales.X[Sales.X] default 0", "another observation"),
        ("Sales.Centred = random.normal(Sales.X, 1)", "draw"),
        ("t = 0\nSales.Centred = each Sales scan auto\n  keep t\n  t = t + Sales.X\n  return t", "passes from one"),
        ("Stores.M = each Stores\n  return avg(Sales.X)\nSales.Centred = Sales.X - Stores.M", "mix the new lines"),
        ("montecarlo 3 with\n  sample m = avg(random.normal())\nSales.Centred = Sales.X - m", "draws at random"),
        ("autodiff Sales with\n  params Sales.Centred auto\n  return (Sales.Centred - Sales.X)^2", "no key"),
    ],
)
def test_what_cannot_be_kept_is_refused_when_the_model_is_made(step, reason):
    result = envdiff.run(f"table Stores[store] = by Sales.Store\n{step}\n{BLOCK}", inputs={"Sales": SALES})
    with pytest.raises(envdiff.EnvdiffError, match=reason) as caught:
        result.model()
    assert 2 <= caught.value.line <= 3


def test_what_the_exports_do_not_use_is_no_obstacle():
    model = model_of(f'Sales.Rank = rank() scan Sales.Y\n{GROUPED}keep where Sales.Rank > 1\nshow scalar "n" with 1')
    assert_allclose(fitted(model, ["a"], [3]), [10])


def test_a_scalar_export_keeps_its_statistics():
    script = "mean = avg(Sales.X)\nautodiff Scalar with\n  params a auto\n  export b = a * mean\n  return (a - 2)^2"
    assert model_of(script).predict()["b"] == pytest.approx(6)


def test_filtered_lines_are_never_scored_in_silence():
    model = model_of(f"keep where Sales.X < 50\n{GROUPED}")
    with pytest.warns(UserWarning, match="1 of 2 lines"):
        assert_allclose(fitted(model, ["a", "a"], [60, 3]), [10])
    with pytest.raises(envdiff.EnvdiffError, match="hides every line.*`train:`"):
        fitted(model, ["a"], [60])


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({}, "needs the input `Sales`, with `Store`, `X`"),
        ({"Sale": SALES}, "Did you mean `Sales`"),
        ({"Sales": {"Store": ["a"]}}, "`X`"),
        ({"Sales": SALES, "slope": 1}, "no effect"),
        ({"Sales": SALES, "Stores": {"store": ["a"]}}, "makes `Stores` itself"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(envdiff.EnvdiffError, match=message):
        model_of(GROUPED).predict(inputs)


def test_no_model_without_exports_or_from_part_of_a_session():
    with pytest.raises(envdiff.EnvdiffError, match="has none"):
        envdiff.run("x = 1").model()
    session = envdiff.Session(inputs={"Sales": SALES})
    session.run("x = 1")
    with pytest.raises(envdiff.EnvdiffError, match="one whole script"):
        session.run(GROUPED).model()


def test_the_file_holds_no_training_line_and_writes_nothing(tmp_path):
    script = GROUPED + "top = min(Sales.Note)\nSales.Fitted = Sales.Fitted + strlen(top)\n"
    script += 'write Sales as "out.csv" with\n  Sales.Y'
    envdiff.run(script, inputs={"Sales": SALES}, data=tmp_path).model().save(tmp_path / "m.envdiff")
    (tmp_path / "out.csv").unlink()
    assert b"secret" not in (stored := (tmp_path / "m.envdiff").read_bytes())
    assert np.float64(26).tobytes() not in stored
    scored = envdiff.load(tmp_path / "m.envdiff").predict({"Sales": SALES}, data=tmp_path)
    assert_allclose(scored["Sales.Fitted"], np.array(SALES["Y"]) + 1)
    assert [path.name for path in tmp_path.iterdir()] == ["m.envdiff"]


def test_version_1_still_scores_alike():
    """The file must never be made again. Its script is in it, and its data was planted to give these round values."""
    sales = {"Store": ["b", "a"], "When": np.array(["2024-01-02", "2024-01-01"], "M8[D]"), "P1": [4, 0], "P2": [1, 1]}
    scored = envdiff.load(VERSION_1).predict({"Sales": sales | {"Promo": [True, False]}})
    #                                 level + weights     + day's count + mean by promotion + module's offset * scale
    assert_allclose(scored["Sales.Fitted"], [20 + 2 * (4 - 3) - 1 + 4 + 4 + 10, 10 + 2 * (0 - 3) - 1 + 2 + 2 + 10])


def altered(tmp_path, change):
    with zipfile.ZipFile(VERSION_1) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    compression = change(manifest, members)
    with zipfile.ZipFile(tmp_path / "m.envdiff", "w", compression or zipfile.ZIP_STORED) as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return tmp_path / "m.envdiff"


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda manifest, _: manifest.update(version=2), "newer envdiff"),
        (lambda manifest, _: manifest.update(script=3), "damaged"),
        (lambda manifest, _: manifest.update(script="x = "), "damaged"),
        (lambda manifest, _: manifest.update(modules={}), "damaged.*module"),
        (lambda manifest, _: manifest["kept"][0].update(line=99), "damaged.*no values"),
        (lambda manifest, _: manifest["kept"][0].update(type="date"), "damaged"),
        (lambda _, members: members.update({"3.f8": b""}), "damaged"),
        (lambda *_: zipfile.ZIP_DEFLATED, "compressed"),
    ],
)
def test_a_file_that_does_not_hold_together(tmp_path, change, message):
    with pytest.raises(envdiff.EnvdiffError, match=message):
        envdiff.load(altered(tmp_path, change))


def test_damage_is_noticed_or_harmless(tmp_path):
    whole, draw, path = VERSION_1.read_bytes(), random.Random(0), tmp_path / "m.envdiff"
    sound = pickle.dumps(envdiff.load(VERSION_1))
    for place in draw.sample(range(len(whole)), 60):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << draw.randrange(8)]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            path.write_bytes(content)
            try:
                assert pickle.dumps(envdiff.load(path)) == sound
            except envdiff.EnvdiffError as error:
                assert "damaged" in error.message


def test_the_commands(folder, capfd):
    (folder / "fit.nvn").write_text(READS + CENTRED + BLOCK + "Sales.Fitted = round(Sales.Fitted)")
    script, model, new = (str(folder / name) for name in ("fit.nvn", "m.envdiff", "new"))
    assert main([script, "--save-model", script]) == 1
    assert "is not a model" in capfd.readouterr().err
    assert main([script, "--save-model", model]) == 0
    capfd.readouterr()
    assert main(["predict", model, "--data", new]) == 0
    assert capfd.readouterr().out.split() == ["Store,X,Fitted", "b,4,22", "a,0,4"]
    assert main(["predict", model, "--data", new, "--out", str(folder / "scores.parquet")]) == 0
    assert pd.read_parquet(folder / "scores.parquet")["Fitted"].tolist() == [22, 4]
    assert main(["predict", model, "--data", new, "--out", f"{new}/sales.csv"]) == 1
    assert "would replace the data" in capfd.readouterr().err


def test_an_input_of_the_fit_is_found_as_a_file(folder):
    assert_allclose(model_of(GROUPED).predict(data=folder / "new")["Sales.Fitted"], [22, 4])
