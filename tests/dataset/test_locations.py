"""Two sources are kept apart, and a correction replaces what it corrects."""

from pathlib import Path

import numpy as np

from beamcli import open_cache, prepare
from beamcli.dataset.prior import load_prior
from tests.readers.reading import refusal


def sweeps(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    np.save(path, np.random.default_rng(seed).uniform(2, 50, (20, 6)))
    return path


def test_two_sites_with_one_file_name_are_both_kept_and_told_apart():
    sources = [sweeps(f"site{site}/sweeps.npy", seed) for seed, site in enumerate("ABC")]
    first, second, third = (prepare(source, unit="linear") for source in sources)
    assert [each.path.name for each in (first, second, third)] == [
        "sweeps.h5",
        "sweeps_siteB.h5",
        "sweeps_siteC.h5",
    ]
    assert second.summary.scenario == "sweeps (siteB)"
    assert all(prepare(source, unit="linear").reused for source in sources)
    with open_cache(prepare(sources[1], "b.h5", unit="linear").path) as scored:
        assert (load_prior(first.path, scored).stations == -1).all()


def test_a_copy_elsewhere_is_still_no_prior():
    first, copy = (prepare(sweeps(f"{name}.npy", 0), unit="linear") for name in ("a", "b"))
    with open_cache(copy.path) as scored:
        assert "would leak" in refusal(load_prior, first.path, scored)


def test_a_correction_replaces_its_cache():
    first = prepare(sweeps("a.npy", 0), unit="dbm")
    for corrected in (
        prepare("a.npy", unit="linear"),
        prepare("a.npy", unit="linear", reverse_beams=True, axes="users,beams"),
        prepare(sweeps("a.npy", 1), unit="dbm"),
    ):
        assert corrected.path == first.path
        assert corrected.summary.digest != first.summary.digest


def test_arrays_are_one_source_only_if_they_have_one_name():
    tables = np.random.default_rng(0).uniform(-90, -60, (2, 20, 6))
    assert len({prepare(table, unit="dbm").path for table in tables}) == 2
    assert {prepare(table, name="roof", unit="dbm").path.name for table in tables} == {"roof.h5"}
