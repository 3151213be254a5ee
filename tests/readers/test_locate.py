"""Scenarios are found wherever people keep them, and never chosen in silence."""

import zipfile
from pathlib import Path

import pytest

from beamcli.readers.locate import BUNDLED_CITY, locate
from tests.readers.reading import assert_holds, read_all, refusal
from tests.scenario_files import random_scene, write_v2, write_v3, write_v4, write_zip

SCENE = random_scene(stations=1)
each_format = pytest.mark.parametrize("write", [write_v4, write_v3, write_v2])


@each_format
@pytest.mark.parametrize("place", ["town", "town/town", "Mes données (2)/São Paulo [28 GHz]"])
def test_the_only_scenario_under_a_folder_is_read(tmp_path, write, place):
    write(tmp_path / place, SCENE)
    assert assert_holds(tmp_path, SCENE).name == Path(place).name


@each_format
def test_a_parameter_file_stands_for_its_folder(tmp_path, write):
    (parameters,) = write(tmp_path / "town", SCENE).glob("*params*")
    assert assert_holds(parameters, SCENE).name == "town"


def test_the_current_folder_has_its_own_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_v4(tmp_path / "town", SCENE))
    assert assert_holds(locate("."), SCENE).name == "town"


@each_format
@pytest.mark.parametrize("inside", ["", "town/", "town/town/", "town\\"])
def test_a_zip_is_the_same_scenario_as_its_folder(tmp_path, write, inside):
    folder = write(tmp_path / "unpacked", SCENE)
    scenario = assert_holds(write_zip(tmp_path / "town_downloaded.ZIP", folder, inside), SCENE)
    assert (scenario.name, scenario.digest) == ("town", read_all(folder)[0].digest)


def test_a_folder_that_holds_only_zips(tmp_path):
    folder = write_v4(tmp_path / "unpacked", SCENE)
    (downloads := tmp_path / "downloads").mkdir()
    write_zip(downloads / "a.zip", folder)
    assert assert_holds(downloads, SCENE).name == "a"
    write_zip(downloads / "b.zip", folder)
    assert "a.zip, b.zip" in refusal(read_all, downloads)


def test_macos_litter_is_ignored(tmp_path):
    folder = write_v2(tmp_path / "town", SCENE)
    (folder / "._city.params.mat").write_text("resource fork")
    path = write_zip(tmp_path / "town.zip", folder, "town/")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/town/city.params.mat", "resource fork")
    assert_holds(path, SCENE)
    assert_holds(folder, SCENE)


def test_several_scenarios_are_listed(tmp_path):
    write_v4(tmp_path / "city_10", SCENE)
    write_v3(tmp_path / "city_2", SCENE)
    assert "city_2, city_10" in refusal(read_all, tmp_path)


def test_two_scenarios_in_one_folder_are_chosen_by_their_parameter_files(tmp_path):
    write_v2(tmp_path, random_scene(seed=1), prefix="a")
    write_v2(tmp_path, SCENE, prefix="b")
    assert "a.params.mat, b.params.mat" in refusal(read_all, tmp_path)
    assert_holds(tmp_path / "b.params.mat", SCENE)


@each_format
def test_time_snapshots_are_refused_by_name(tmp_path, write):
    for name in ("scene_10", "scene_2"):
        write(tmp_path / "drive" / name, SCENE)
    for source in (tmp_path / "drive", write_zip(tmp_path / "drive.zip", tmp_path / "drive")):
        message = refusal(read_all, source)
        assert "time snapshots" in message
        assert "scene_2, scene_10" in message
    assert_holds(tmp_path / "drive" / "scene_2", SCENE)


def test_v3_snapshots_under_one_parameter_file_are_read_one_by_one(tmp_path):
    fewer = random_scene(users=9, stations=1)
    (write_v3(tmp_path / "scene_1", fewer) / "params.mat").unlink()
    (write_v3(tmp_path / "scene_0", SCENE) / "params.mat").rename(tmp_path / "params.mat")
    assert "time snapshots" in refusal(read_all, tmp_path)
    assert assert_holds(tmp_path / "scene_0", SCENE).name == f"{tmp_path.name}_scene_0"
    assert_holds(tmp_path / "scene_1", fewer)


@pytest.mark.parametrize("entry", ["../outside", "a/../../outside", "/outside", "..\\outside"])
def test_a_zip_entry_that_leaves_its_folder_is_refused(tmp_path, entry):
    path = write_zip(tmp_path / "town.zip", write_v4(tmp_path / "town", SCENE))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(entry, "")
    assert "outside its own folder" in refusal(read_all, path)


@pytest.mark.parametrize(("size", "what"), [(2**40, "Unzipped bytes"), (2**33, "Bytes in")])
def test_a_zip_that_inflates_past_the_limit_is_refused(tmp_path, size, what):
    path = write_zip(tmp_path / "town.zip", write_v4(tmp_path / "town", SCENE))
    with zipfile.ZipFile(path, "a") as archive:
        archive.getinfo("power_t001_tx000_r000.npz").file_size = size
        archive.writestr("note.txt", "")
    assert refusal(read_all, path).startswith(what)


def test_a_half_downloaded_zip_is_named(tmp_path):
    path = write_zip(tmp_path / "town.zip", write_v4(tmp_path / "town", SCENE))
    path.write_bytes(path.read_bytes()[:2000])
    assert "town.zip is damaged or incomplete" in refusal(read_all, path)


def test_what_is_no_scenario_is_refused(tmp_path):
    assert "no DeepMIMO scenario" in refusal(read_all, tmp_path)
    (tmp_path / "notes.pdf").touch()
    assert "notes.pdf is neither" in refusal(read_all, tmp_path / "notes.pdf")
    (tmp_path / "qd.json").write_text('{"TX": 0, "RX": 1, "PAA_TX": 0, "PAA_RX": 0, "Delay": []}')
    assert "output of a Q-D channel model" in refusal(read_all, tmp_path / "qd.json")


@pytest.mark.parametrize("shelf", ["deepmimo_scenarios", "scenarios", "Raytracing_scenarios"])
def test_a_bare_name_is_sought_among_downloads(tmp_path, monkeypatch, shelf):
    monkeypatch.chdir(tmp_path)
    folder = write_v4(Path(shelf, "o1_60"), SCENE)
    download = write_zip(Path(shelf, "o1_60_downloaded.zip"), folder)
    assert locate("O1_60") == folder
    assert "Did you mean 'o1_60'" in refusal(locate, "o1_6")
    folder.rename("elsewhere")
    assert locate("o1_60") == download


def test_the_bundled_city_is_the_default_and_has_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate(None) == locate("munich_28ghz") == BUNDLED_CITY


def test_a_path_that_does_not_exist_is_named(tmp_path):
    assert refusal(locate, tmp_path / "absent") == f"{tmp_path / 'absent'} does not exist."


@pytest.mark.parametrize("names", [("scene_0", "scene_1"), ("t0", "t1")])
def test_v4_snapshots_under_one_parameter_file_are_read_one_by_one(tmp_path, names):
    later = random_scene(stations=1, seed=1)
    (write_v4(tmp_path / names[0], SCENE) / "params.json").rename(tmp_path / "params.json")
    assert_holds(tmp_path, SCENE)
    (write_v4(tmp_path / names[1], later) / "params.json").unlink()
    assert ", ".join(names) in refusal(read_all, tmp_path)
    assert assert_holds(tmp_path / names[1], later).name == f"{tmp_path.name}_{names[1]}"
