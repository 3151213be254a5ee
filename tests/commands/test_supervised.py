"""Exporting a data set, and scoring a file of predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import beamcli
from beamcli import BeamcliError

pytestmark = pytest.mark.usefixtures("uncompiled")

BEAMS = 16
SAME = {"set_b": "1,5,9,13", "repeats": 2, "limit": 6, "seed": 3}


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """Two stations and 20 users, whose best beam rises from 3 to 12 along the street."""
    x_m = np.arange(20) * 12.0
    best = np.round(3 + x_m / x_m.max() * 9)[:, None, None] + np.array([0, 1])[:, None]
    rsrp_dbm = -60 - 3 * abs(np.arange(BEAMS) - best)
    folder = tmp_path_factory.mktemp("street")
    table = pd.DataFrame(rsrp_dbm.reshape(-1, BEAMS)).add_prefix("beam_").add_suffix("_dbm")
    table = table.assign(bs=["BS1", "BS2"] * 20, x_m=np.repeat(x_m, 2), y_m=0.0)
    table.to_csv(folder / "street.csv", index=False)
    return beamcli.prepare(folder / "street.csv", folder / "street.h5").path


def scored(data, algo, **settings):
    (run,) = beamcli.run(data=data, algo=algo, task="probe", workers=1, **settings)
    return pd.read_csv(run.table_path)


class Listener:
    """Ranks the beams by their distance from the strongest of Set B, and notes what it is told."""

    def __init__(self, problem):
        self.beams = np.arange(problem.arms)

    def reset(self, random):
        self.strongest = -np.inf, 0

    def choose(self, turn):
        return 0

    def update(self, turn, arm, reading_dbm):
        self.strongest = max(self.strongest, (reading_dbm, arm))

    def beam_scores(self):
        return -abs(self.beams - self.strongest[1] - 0.25)

    def recommend(self):
        return int(self.beam_scores().argmax())


@pytest.mark.parametrize(
    "receiver",
    [
        {"transmit_dbm": 20, "report_step_db": 1},
        {"snr_db": 3, "detect_dbm": -88},
        {"set_b": "wide", "horizon": 4, "report_top": 2},
    ],
)
def test_exported_readings_are_those_of_a_run(village, receiver):
    settings = SAME | receiver
    exported = np.load(beamcli.export(village, "set.npz", **settings))
    runs = beamcli.run(data=village, algo=Listener, task="probe", trace=True, workers=1, **settings)
    steps = beamcli.load_traces(runs)
    for name in ("bs", "user", "repeat"):
        assert list(exported[name]) == list(steps[name][::4])
    np.testing.assert_array_equal(np.tile(exported["set_b"], 12), steps.arm)
    np.testing.assert_allclose(exported["readings_dbm"].ravel(), steps.reading_dbm, atol=1e-4)
    np.testing.assert_array_equal(exported["detected"].ravel(), steps.detected)
    np.testing.assert_allclose(exported["rewards_dbm"].max(axis=1), steps.best_dbm[::4], atol=1e-3)
    np.testing.assert_array_equal(exported["rewards_dbm"].argmax(axis=1), exported["best_beam"])


class ByPosition(Listener):
    def see_position(self, turn):
        self.strongest = 0, round(turn.position_m[0]) % len(self.beams)


def test_a_model_gets_the_same_table_through_a_file_as_it_does_as_a_policy(street):
    exported = np.load(beamcli.export(street, "set.npz", **SAME))
    strongest = exported["set_b"][exported["readings_dbm"].argmax(axis=1)]
    beamcli.write_predictions(
        "mine.csv", exported, -abs(np.arange(BEAMS) - strongest[:, None] - 0.25)
    )
    through_file = scored(street, "predictions:file=mine.csv,count_from=0", **SAME)
    pd.testing.assert_frame_equal(through_file, scored(street, Listener, **SAME))

    blind = {"horizon": 0, "position_error_m": 5, "repeats": 2}
    exported = np.load(beamcli.export(street, "set.npz", **blind))
    aimed = exported["position_m"][:, :1].round() % BEAMS
    beamcli.write_predictions("mine.csv", exported, -abs(np.arange(BEAMS) - aimed - 0.25))
    through_file = scored(street, "predictions:file=mine.csv", **blind)
    pd.testing.assert_frame_equal(through_file, scored(street, ByPosition, **blind))


def test_the_three_formats_hold_the_same_numbers(street, cli, monkeypatch):
    monkeypatch.setattr("beamcli.experiments.export._LABELS_AT_ONCE", 3 * 10 * BEAMS)
    for name in ("set.npz", "set.mat", "set.csv") * 2:
        cli("export", "--data", street, "--out", name, "--horizon", 3, "--position-error-m", 1)
    table, matlab = pd.read_csv("set.csv"), loadmat("set.mat")
    with np.load("set.npz") as arrays:
        assert arrays["set_b"].tolist() == [2, 8, 13]
        for name, values in arrays.items():
            columns = table.filter(regex=rf"^{name}(_\d+)?$").to_numpy(values.dtype)
            np.testing.assert_array_equal(np.squeeze(matlab[name]), values)
            np.testing.assert_array_equal(
                columns[0] if name == "set_b" else columns.squeeze(), values
            )


@pytest.mark.parametrize("name", ["mine.npz", "mine.mat", "mine.csv"])
def test_an_export_replaces_no_other_file(street, name):
    Path(name).write_text("bs,user,beam\nBS1,0,3\n")
    with pytest.raises(BeamcliError, match="will not replace"):
        beamcli.export(street, name)
    assert Path(name).read_text().endswith("0,3\n")


def best_beams(street):
    exported = np.load(beamcli.export(street, "set.npz", horizon=0, repeats=1))
    return pd.DataFrame(
        {"bs": exported["bs"], "user": exported["user"], "beam": exported["best_beam"]}
    )


def test_a_file_gets_no_free_probes_if_no_set_b_is_named(street):
    best_beams(street).eval("beam = beam - 1").to_csv("mine.csv", index=False)
    found = scored(street, "predictions:file=mine.csv,count_from=0", horizon=8, noise_db=0)
    assert (found.probes == 8).all()
    assert (found.recommended_gap_db == 3).all()


@pytest.mark.parametrize(("name", "load"), [("set.mat", loadmat), ("set.csv", pd.read_csv)])
def test_predictions_are_written_from_any_format_and_any_type_of_number(street, name, load):
    data_set = load(beamcli.export(street, name, horizon=0, repeats=1))
    best = np.ravel(data_set["best_beam"])
    one_hot = np.arange(BEAMS) == best[:, None]
    for predicted in (data_set["best_beam"], 1 * one_hot, np.column_stack([best, 0 * best])):
        beamcli.write_predictions("mine.csv", data_set, predicted)
        np.testing.assert_array_equal(pd.read_csv("mine.csv").iloc[:, 3], best)
    with pytest.raises(BeamcliError, match="could be a ranking or scores"):
        beamcli.write_predictions("mine.csv", data_set, np.argsort(~one_hot))
    with pytest.raises(BeamcliError, match="a score for each of the 16 beams"):
        beamcli.write_predictions("mine.csv", data_set, one_hot[:, 3:] / 2)
    with pytest.raises(BeamcliError, match="no settings to tune"):
        beamcli.tune(data=street, task="probe", algo="predictions:file=mine.csv")


def test_a_ranking_is_swept_in_a_second_round(street):
    table = best_beams(street).rename(columns={"beam": "beam_3"}).assign(beam_1=0, beam_2=15)
    table.to_csv("mine.csv", sep=";")
    settings = {"set_b": "even", "noise_db": 0, "repeats": 1}
    for rounds, share in [("2,2", 0), ("2,3", 1)]:
        found = scored(street, "predictions:file=mine.csv", rounds=rounds, **settings)
        assert found.top1.mean() == share


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(3), "no prediction for BS1, user 3 .1 of 40"),
        (lambda table: table.assign(repeat=0), "no prediction for BS1, user 0, repeat 1"),
        (lambda table: table.iloc[[*range(40), 7]], "line 42: BS1, user 7 is predicted again"),
        (lambda table: table.replace({"user": {19: 99}}), "no link of BS1, user 99"),
        (lambda table: table.replace("BS2", "BS3"), "no station 'BS3'"),
        (lambda table: table.replace({"beam": {3: 17}}), "line 2: beam 17 does not exist"),
        (lambda table: table.replace({"beam": {3: 16}}), "add count_from=1"),
        (lambda table: table.assign(beam=table.beam + 1), "seems to count beams from 1"),
        (lambda table: table.assign(beam=table.beam + 0.5), "whole number"),
        (lambda table: table.assign(beam_1=table.beam), "one column beam, or else a ranking"),
        (lambda table: table.drop(columns="beam").assign(beam_1=2, beam_2=2), "a beam twice"),
        (lambda table: table.drop(columns="bs"), "the columns bs and user"),
    ],
)
def test_a_faulty_file_is_refused_by_name(street, change, message):
    change(best_beams(street)).to_csv("mine.csv", index=False)
    with pytest.raises(BeamcliError, match=message):
        scored(street, "predictions:file=mine.csv", horizon=0)


def test_a_file_in_our_own_form_is_scored_as_its_respelling_is(street):
    with np.load(beamcli.export(street, "set.npz", **SAME)) as exported:
        ranking = (exported["best_beam"][:, None] + exported["repeat"][:, None] + [0, 1, 2]) % BEAMS
        ours = beamcli.write_predictions("ours.csv", exported, ranking)
    table = pd.read_csv(ours)
    table[::-1].rename(columns=str.upper).to_csv("respelt.csv", sep=";", index=False)
    first, second = (
        scored(street, f"predictions:file={name}", **SAME) for name in ("ours.csv", "respelt.csv")
    )
    assert first.equals(second)
    assert first.top1.eq(0.5).all()
    table.assign(bs="BS1 north").to_csv(ours, index=False)
    with pytest.raises(BeamcliError, match="line 2: there is no station 'BS1 north'"):
        scored(street, "predictions:file=ours.csv", **SAME)


def test_a_file_may_count_from_1_and_hold_more_links_than_are_scored(street):
    table = best_beams(street).sample(frac=1, random_state=0)
    table.assign(beam=table.beam + 1).to_csv("mine.csv", index=False)
    assert scored(street, "predictions:file=mine.csv,count_from=1", horizon=0, limit=9).top1.all()


def test_fingerprint_learns_from_positions_or_readings(street):
    for part in ("train", "test"):
        beamcli.prepare(street.with_suffix(".csv"), f"{part}.h5", part=part)
    algo, exact = "fingerprint:prior=train.h5", {"noise_db": 0, "repeats": 1}
    for inputs in ({"horizon": 0, "position_error_m": 0}, {"set_b": "2,8,14"}):
        assert scored("test.h5", algo, **inputs, **exact).recommended_gap_db.mean() < 3
    with pytest.raises(BeamcliError, match="needs --position-error-m"):
        scored("test.h5", algo, horizon=0)
    with pytest.raises(BeamcliError, match="learns from a training set"):
        scored("test.h5", "fingerprint")


def test_fingerprint_starts_a_site_from_its_training_set(street):
    settings = {"task": "site", "horizon": 1, "position_error_m": 0, "repeats": 1}
    for part in ("train", "test"):
        beamcli.prepare(street.with_suffix(".csv"), f"{part}.h5", part=part)
    runs = beamcli.run(data="test.h5", algo="fingerprint:prior=train.h5,neighbours=1", **settings)
    # The nearest training link's best beam is at most one beam, or 3 dB, from the user's.
    assert (beamcli.load_results(runs).mean_gap_db <= 3).all()
